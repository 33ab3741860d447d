import struct
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ripstop.host.failsafes import Failsafe
from ripstop.integrations.felix.config import FelixConfig
from ripstop.integrations.felix.wire import Decoder, ProtocolError
from ripstop.messages import dataplane_pb2 as pb
from tests.support.updates import workload

RECORDINGS = Path(__file__).with_name("recordings")
OLD, NEW = (RECORDINGS / f"felix-{version}.bin" for version in ("3.31", "3.32"))


@pytest.mark.parametrize("recording", [OLD, NEW], ids=lambda path: path.stem)
def test_endpoints_name_policies_by_the_ids_that_were_sent(recording):
    messages = Decoder().feed(recording.read_bytes())
    sent = [m.policy_update.id for m in messages if m.HasField("policy_update")]
    endpoints = [m.workload_endpoint_update.endpoint for m in messages]
    endpoints += [m.host_endpoint_update.endpoint for m in messages]
    named = [each for e in endpoints for tier in e.tiers for each in tier.ingress_policies]
    assert {str(each) for each in named} == {str(each) for each in sent}
    assert sorted(each.kind.startswith("Staged") for each in sent) == [False, False, False, True]


@given(st.integers(1, 300))
def test_frames_may_be_cut_anywhere(size):
    data, decoder = OLD.read_bytes(), Decoder()
    pieces = [decoder.feed(data[start : start + size]) for start in range(0, len(data), size)]
    assert [message for piece in pieces for message in piece] == Decoder().feed(data)


@given(st.binary(max_size=60), st.booleans())
def test_any_frame_is_a_message_or_a_protocol_error(body, legacy):
    decoder = Decoder()
    decoder.feed((OLD if legacy else NEW).read_bytes())
    with suppress(ProtocolError):
        assert len(decoder.feed(struct.pack("<Q", len(body)) + body)) == 1


def test_unset_settings_take_felixs_defaults():
    settings = FelixConfig({}).settings
    assert (settings.workload_to_host, settings.interface_prefixes) == ("drop", ("cali",))
    assert Failsafe("tcp", 22) in set(settings.failsafe_inbound) - set(settings.failsafe_outbound)
    assert settings.drop_workload_vxlan and settings.drop_workload_ipip


def test_felixs_settings_are_followed():
    settings = FelixConfig(
        {
            "InterfacePrefix": "tap, cali",
            "DefaultEndpointToHostAction": "Accept",
            "FailsafeInboundHostPorts": "tcp:10.0.0.0/8:22,udp:68",
            "FailsafeOutboundHostPorts": "none",
            "NFTablesMode": "Disabled",
            "IptablesBackend": "Legacy",
            "IptablesMarkMask": "4278190080",
            "AllowIPIPPacketsFromWorkloads": "True",
        }
    ).settings
    assert (settings.backend, settings.mark_mask) == ("iptables-legacy", 0xFF000000)
    assert (settings.workload_to_host, settings.interface_prefixes) == ("accept", ("tap", "cali"))
    assert settings.failsafe_inbound == (Failsafe("tcp", 22, "10.0.0.0/8"), Failsafe("udp", 68))
    assert settings.failsafe_outbound == () and not settings.drop_workload_ipip


@pytest.mark.parametrize(("setting", "kept"), [("Disabled", 0), ("Enabled", 1)])
def test_floating_addresses_need_their_setting_and_pools_are_left_to_calico(setting, kept):
    update = workload("a", "calia", ipv4_nat=[{"external": "203.0.113.1", "internal": "10.0.0.1"}])
    others = [pb.ToDataplane(pool_update={"id": "pool"}), pb.ToDataplane()]
    [chosen] = FelixConfig({"FloatingIPs": setting}).select([update, *others])
    assert len(chosen.workload_endpoint_update.endpoint.ipv4_nat) == kept
