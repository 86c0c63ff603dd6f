# lattice dag submit --wait workflow.yaml
name: sum-of-squares
defaults:
  walltime: 5m
allocations:
  - name: prepare
    entrypoint: mkdir -p squares

  - name: square
    entrypoint: echo $((INDEX * INDEX)) > squares/$INDEX
    array: 1-6%2
    depends_on:
      - prepare: success

  - name: sum
    script: |
      #!/bin/sh
      awk '{ total += $1 } END { print total }' squares/* > sum.txt
    depends_on:
      - square: success

  - name: report-failure
    entrypoint: echo "a step failed" > failure.txt
    depends_on:
      - square: failure
      - sum: failure

  - name: clean-up
    entrypoint: rm -rf squares
    depends_on:
      - sum: any
