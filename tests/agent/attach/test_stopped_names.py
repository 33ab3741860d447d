import random

from ripstop.agent.attach.stopped_names import StoppedNames
from ripstop.agent.sync.state_file import fold
from ripstop.messages import dataplane_pb2 as pb
from ripstop.messages.names import STOPPED, WORKLOAD_NAMES

MEMBERS = [f"{mark}{name}=10.0.0.{n}" for mark in ("", STOPPED) for name in "ab" for n in (1, 2)]


def test_a_stopped_name_resolves_only_when_asked_for_and_no_running_workload_has_it():
    chance, names, members = random.Random(1), StoppedNames(), set()
    sent = names.rewrite([pb.ToDataplane(ipset_update={"id": WORKLOAD_NAMES})], resolve=False)
    for _ in range(200):
        flipped, resolve = set(chance.sample(MEMBERS, chance.randrange(3))), chance.random() < 0.6
        delta = pb.IPSetDeltaUpdate(
            id=WORKLOAD_NAMES, added_members=flipped - members, removed_members=flipped & members
        )
        members ^= flipped
        batch = [pb.ToDataplane(ipset_delta_update=delta)] * bool(flipped)
        sent = fold([*sent, *names.rewrite(batch, resolve=resolve)])
        running = {each[0] for each in members if not each.startswith(STOPPED)}
        stopped = {each.removeprefix(STOPPED) for each in members if resolve}
        expected = members | {each for each in stopped if each[0] not in running}
        assert set(sent[0].ipset_update.members) == expected
