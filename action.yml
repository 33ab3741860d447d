name: Ripstop
description: Checks network policies as they are deployed, and shows what a pull request opens and closes.
inputs:
  path:
    description: The folder to read, from the repository's root.
    default: .
  options:
    description: Options for every command, such as `--environment production`.
    default: ""
  expectations:
    description: A table of expected verdicts for `ripstop test`.
    default: ""
  base:
    description: The commit to compare with. With none, nothing is compared.
    default: ${{ github.event.pull_request.base.sha }}
  strict:
    description: Whether a warning fails the job.
    default: "true"
outputs:
  changed:
    description: "`true` if a connection opens or closes."
    value: ${{ steps.review.outputs.changed }}
  sarif:
    description: The file with the errors and warnings, for code scanning.
    value: ${{ steps.review.outputs.sarif }}
runs:
  using: composite
  steps:
    - name: Install Ripstop
      shell: bash
      run: |
        python3 -m venv "$RUNNER_TEMP/ripstop"
        "$RUNNER_TEMP/ripstop/bin/pip" install --quiet \
          --constraint "$GITHUB_ACTION_PATH/requirements.lock" "$GITHUB_ACTION_PATH"
    - id: review
      name: Review the policies
      shell: bash
      run: PATH=$RUNNER_TEMP/ripstop/bin:$PATH bash "$GITHUB_ACTION_PATH/tools/review.sh"
      env:
        FOLDER: ${{ inputs.path }}
        OPTIONS: ${{ inputs.options }}
        EXPECTATIONS: ${{ inputs.expectations }}
        BASE: ${{ inputs.base }}
        STRICT: ${{ inputs.strict }}
