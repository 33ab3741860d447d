"""Reads a folder as it is deployed: through kustomize, Helm, Flux and Argo CD.

`survey` finds the targets that nothing else includes, `environments` chooses among them, and
`rendering` renders those and whatever they lead to. `folder` is the way in.
"""
