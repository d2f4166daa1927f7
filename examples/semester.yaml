# A semester's demand: gpuproof plan examples/semester.yaml --out reports/semester
# The prices, and every profile but the H200's, are invented. See docs/packing.md for how to measure your own.
version: 1
goal: cost

gpus:  # prices are for an hour
  - {name: NVIDIA-A100-SXM4-80GB, price: 1.80, stock: 32, mig: true, per_node: 4}
  - {name: NVIDIA-H200, price: 4.00, stock: 4, share: 4}
  - {name: Tesla-T4, price: 0.55, stock: 8, share: 2}

classes:
  - {name: intro-to-ml, notebooks: 120, memory: 8Gi}
  - {name: vision, notebooks: 24, memory: 18Gi}
  - {name: llm-seminar, notebooks: 9, memory: 36Gi}

workloads:  # rates are requests a second
  - {name: course-search, model: encoder, rate: 4200, latency: 200ms}
  - {name: essay-feedback, model: encoder, rate: 900, latency: 1s}
  - {name: recommender, model: wide-deep, rate: 20000, latency: 50ms}
  - {name: captions, model: speech, rate: 30, latency: 2s}

profiles:
  - model: encoder
    width: 1024
    gpu: NVIDIA-H200
    source: measured on an H200, driver 580.178.04, torch 2.11.0
    points:
      - {batch: 8, throughput: 4973, p99: 1.851ms, memory: 909Mi}
      - {batch: 32, throughput: 8495, p99: 3.879ms, memory: 1031Mi}
      - {batch: 128, throughput: 10054, p99: 12.987ms, memory: 1465Mi}
  - model: wide-deep
    width: 1024
    gpu: NVIDIA-H200
    source: measured on an H200, driver 580.178.04, torch 2.11.0
    points:
      - {batch: 32, throughput: 58296, p99: 0.777ms, memory: 739Mi}
      - {batch: 128, throughput: 186359, p99: 1.017ms, memory: 741Mi}
  - model: encoder
    width: 1024
    gpu: NVIDIA-A100-SXM4-80GB
    slice: 1g.10gb
    source: invented for this example
    points:
      - {batch: 8, throughput: 380, p99: 23ms, memory: 500Mi}
      - {batch: 32, throughput: 420, p99: 80ms, memory: 620Mi}
  - model: speech
    gpu: NVIDIA-A100-SXM4-80GB
    slice: 2g.20gb
    source: invented for this example
    points:
      - {batch: 4, throughput: 16, p99: 280ms, memory: 11Gi}
      - {batch: 16, throughput: 24, p99: 700ms, memory: 16Gi}
  - model: speech
    gpu: Tesla-T4
    source: invented for this example
    points:
      - {batch: 4, throughput: 9, p99: 490ms, memory: 11Gi}
