"""`check` warns of exactly the forms that the real API server rejects."""

import pytest

from ripstop.manifests import loads

pytestmark = pytest.mark.heavy

POLICY = "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: p}, spec: %s}"
RULE = POLICY % "{podSelector: {}, ingress: [%s]}"
LABEL = POLICY % "{podSelector: {matchLabels: {%s}}}"
EXPRESSION = POLICY % "{podSelector: {matchExpressions: [{key: a, %s}]}}"
SERVICE = "{apiVersion: v1, kind: Service, metadata: {name: s}, spec: {ports: [%s]}}"
FORMS = [
    *(RULE % f"{{ports: [{{port: {port}}}]}}" for port in ("80", "'80'", "http", "HTTP", "a_b")),
    *(RULE % f"{{ports: [{{port: 80, protocol: {name}}}]}}" for name in ("TCP", "tcp", "6")),
    RULE % "{ports: [{port: 80, endPort: '90'}]}",
    RULE % "{ports: [{port: a-very-long-port-name}]}",
    RULE % "{Ports: [{port: 80}]}",
    *(RULE % f"{{from: [{{ipBlock: {{cidr: {c}}}}}]}}" for c in ("10.0.0.1", "10.0.0.1/8")),
    RULE % "{from: [{ipBlock: {cidr: 10.0.0.0/8, except: [10.0.0.1]}}]}",
    *(LABEL % f"a: {value}" for value in ("true", "'true'", "no", "1.10", "v1", "b-", "1.2.3")),
    *(LABEL % f"{key}: b" for key in ("a/b/c", "A.b/c", "a.b/C", "-a")),
    *(EXPRESSION % f"operator: {name}, values: [b]" for name in ("In", "in")),
    EXPRESSION % "operator: In, values: [1]",
    *(POLICY % f"{{policyTypes: [{t}]}}" for t in ("ingress", "Egress", "Egress, Egress, Egress")),
    (POLICY % "{}").replace("name: p", "name: My_policy"),
    (POLICY % "{}").replace("networking.k8s.io/v1", "extensions/v1beta1"),
    (POLICY % "{}").replace("NetworkPolicy", "networkpolicy"),
    *(SERVICE % port for port in ("{port: 80}", "{port: '80'}", "{port: 80, targetPort: '80'}")),
]


def test_the_warning_agrees_with_the_api_server(k8s):
    path = "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies"
    wrong = []
    for text in FORMS:
        where = "/api/v1/namespaces/default/services" if "Service" in text else path
        url = f"{where}?dryRun=All&fieldValidation=Strict"
        status = k8s.request("POST", url, text.encode(), content="application/yaml")[0]
        if (status >= 400) != bool(loads(text).rejected):
            wrong.append((status, text))
    assert wrong == []
