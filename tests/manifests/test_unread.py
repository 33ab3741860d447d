"""Nothing that could decide a verdict is passed over in silence."""

import os

import pytest

from ripstop.manifests import ManifestError, load, loads

POLICY = "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, spec: {podSelector: {}}}"
TEMPLATE = "apiVersion: template.openshift.io/v1\nkind: Template\nobjects: [%s]\n"
CALICO = "{apiVersion: projectcalico.org/v3, kind: NetworkPolicy, metadata: {name: p}, spec: %s}"


def test_a_policy_within_another_kind_is_refused():
    with pytest.raises(ManifestError, match=r":3: objects: .* NetworkPolicy within this Template"):
        loads(TEMPLATE % POLICY)
    assert loads(TEMPLATE % POLICY, skip_unsupported=True).skipped


def test_a_mere_mention_of_a_policy_is_ignored():
    mention = "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, name: p}"
    assert loads(TEMPLATE % mention).ignored == {"Template": 1}


@pytest.mark.parametrize(
    ("metadata", "template", "fields"),
    [
        ("name: a, namespace: b, uid: x", "metadata: {labels: {a: b}, name: a}", []),
        ("name: a, namepsace: b", "metadata: {}", ["metadata.namepsace"]),
        ("name: a", "metadata: {lables: {a: b}}", ["spec.template.metadata.lables"]),
        ("name: a", "metadata: null, labels: {a: b}", ["spec.template.labels"]),
    ],
)
def test_stray_labels_and_namespaces_are_noted(metadata, template, fields):
    text = f"apiVersion: apps/v1\nkind: Deployment\nmetadata: {{{metadata}}}\n"
    text += f"spec: {{template: {{{template}}}}}"
    assert [problem.field for problem in loads(text).unread] == fields


@pytest.mark.parametrize(("rule", "fields"), [("{}", []), ("", ["spec.ingress[1]"])])
def test_a_blank_rule_is_noted(rule, fields):
    text = "apiVersion: networking.k8s.io/v1\nkind: NetworkPolicy\nmetadata: {name: p}\n"
    text += f"spec:\n  ingress:\n  - ports: [{{port: 80}}]\n  - {rule}\n"
    assert [problem.field for problem in loads(text).unread] == fields


def test_an_empty_pipe_is_refused_but_an_empty_file_is_not(tmp_path):
    (tmp_path / "empty.yaml").touch()
    assert load(tmp_path / "empty.yaml").documents == []
    reading, writing = os.pipe()
    os.close(writing)
    with os.fdopen(reading), pytest.raises(ManifestError, match="before the pipe"):
        load(f"/dev/fd/{reading}")


@pytest.mark.parametrize(
    ("spec", "cure"),
    [
        ("{selector: {matchLabels: {a: b}}}", "Calico's form"),
        ("{ingress: [{action: Allow, ports: [80]}]}", "under source or destination"),
        ("{preDNAT: true}", "the fields here are"),
    ],
)
def test_a_field_from_another_place_gets_one_error(spec, cure):
    with pytest.raises(ManifestError) as caught:
        loads(CALICO % spec)
    [problem] = caught.value.problems
    assert cure in problem.cure


KYVERNO = "{apiVersion: kyverno.io/v1, kind: ClusterPolicy, spec: {rules: [%s]}}"
RELEASE = "{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, spec: {values: %s}}"
ARGO = "{apiVersion: argoproj.io/v1alpha1, kind: Application, spec: {source: {helm: %s}}}"


@pytest.mark.parametrize(
    ("text", "makes_one"),
    [
        (KYVERNO % "{generate: {kind: NetworkPolicy, data: {}}}", True),
        (KYVERNO % "{generate: {cloneList: {kinds: [cilium.io/v2/CiliumNetworkPolicy]}}}", True),
        (KYVERNO % "{match: {resources: {kinds: [NetworkPolicy]}}, mutate: {}}", True),
        (KYVERNO % "{match: {resources: {kinds: [NetworkPolicy]}}, validate: {}}", False),
        (KYVERNO % "{generate: {kind: ConfigMap}}", False),
        (RELEASE % "{redis: {networkPolicy: {enabled: true}}}", True),
        (RELEASE % "{networkpolicies: {main: {controller: main}}}", True),
        (RELEASE % f"{{extraObjects: [{POLICY}]}}", True),
        (RELEASE % '{extraDeploy: ["kind: NetworkPolicy\\nspec: {}"]}', True),
        (RELEASE % "{networkPolicy: {enabled: false, ingress: [a]}}", False),
        (RELEASE % "{networkPolicy: {}}", False),
        (ARGO % "{values: 'networkPolicy: {create: true}'}", True),
        (ARGO % "{parameters: [{name: networkPolicy.enabled, value: 'true'}]}", True),
    ],
)
def test_what_visibly_makes_a_policy_is_unsupported(text, makes_one):
    assert bool(loads(text, skip_unsupported=True).skipped) == makes_one


def test_a_label_may_be_repeated_only_with_the_same_value():
    pod = "{apiVersion: v1, kind: Pod, metadata: {name: p, labels: {a: b, a: %s}}}"
    assert loads(pod % "'b'").documents[0].object.labels == {"a": "b"}
    with pytest.raises(ManifestError, match="already given"):
        loads(pod % "c")
