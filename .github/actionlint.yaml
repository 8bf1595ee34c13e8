self-hosted-runner:
  labels: [rocm, cuda]
