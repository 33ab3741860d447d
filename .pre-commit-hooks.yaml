- id: ripstop-check
  name: ripstop check
  description: Validates network policies as they are deployed, and warns of likely mistakes.
  language: python
  entry: ripstop check --strict
  # A policy means nothing without the workloads, so the whole folder is read.
  args: [.]
  pass_filenames: false
  files: (\.(ya?ml|json|tpl)|Kustomization)$
