from ripstop.plumbing.backoff import Backoff


def test_pauses_grow_to_the_longest_and_start_again_after_a_reset():
    backoff = Backoff(1, 5, jitter=False)
    assert [backoff.next_pause() for _ in range(5)] == [1, 2, 4, 5, 5]
    assert backoff.is_at_longest
    backoff.reset()
    assert not backoff.is_at_longest
    assert backoff.next_pause() == 1


def test_jitter_cuts_a_pause_by_up_to_half_however_long_the_outage():
    pauses = {Backoff(1, 8).pause_after(10**6) for _ in range(100)}
    assert len(pauses) > 1
    assert all(4 <= pause <= 8 for pause in pauses)
