# Written by gpuproof baseline record. A figure fails below value x (1 - tolerance).
version: 1
simulated: true
baselines:
- hardware: NVIDIA-A100-SXM4-40GB
  workload: matmul
  sizing: device=cuda products=2 repeats=3 size=256
  figure: bf16
  value: 9.94
  unit: TFLOPS
  tolerance: 0.1
  devices: 2
- hardware: NVIDIA-A100-SXM4-40GB
  workload: matmul
  sizing: device=cuda products=2 repeats=3 size=256
  figure: fp16
  value: 9.924
  unit: TFLOPS
  tolerance: 0.1
  devices: 2
- hardware: NVIDIA-A100-SXM4-40GB
  workload: matmul
  sizing: device=cuda products=2 repeats=3 size=256
  figure: fp32
  value: 6.685
  unit: TFLOPS
  tolerance: 0.1
  devices: 2
- hardware: NVIDIA-A100-SXM4-40GB
  workload: matmul
  sizing: device=cuda products=2 repeats=3 size=256
  figure: tf32
  value: 8.895
  unit: TFLOPS
  tolerance: 0.1
  devices: 2
- hardware: NVIDIA-A100-SXM4-40GB
  workload: wide-deep
  sizing: batch=512 device=cuda epochs=3 rows=4096 width=64
  figure: training
  value: 4373000.0
  unit: samples/s
  tolerance: 0.25
  devices: 1
- hardware: NVIDIA-A100-SXM4-40GB MIG 1g.5gb
  workload: matmul
  sizing: device=cuda products=2 repeats=3 size=256
  figure: bf16
  value: 5.554
  unit: TFLOPS
  tolerance: 0.1
  devices: 18
- hardware: NVIDIA-A100-SXM4-40GB MIG 1g.5gb
  workload: matmul
  sizing: device=cuda products=2 repeats=3 size=256
  figure: fp16
  value: 5.537
  unit: TFLOPS
  tolerance: 0.1
  devices: 18
- hardware: NVIDIA-A100-SXM4-40GB MIG 1g.5gb
  workload: matmul
  sizing: device=cuda products=2 repeats=3 size=256
  figure: fp32
  value: 1.804
  unit: TFLOPS
  tolerance: 0.1
  devices: 18
- hardware: NVIDIA-A100-SXM4-40GB MIG 1g.5gb
  workload: matmul
  sizing: device=cuda products=2 repeats=3 size=256
  figure: tf32
  value: 3.696
  unit: TFLOPS
  tolerance: 0.1
  devices: 18
- hardware: NVIDIA-A100-SXM4-40GB MIG 1g.5gb
  workload: wide-deep
  sizing: batch=512 device=cuda epochs=3 rows=4096 width=64
  figure: training
  value: 3723000.0
  unit: samples/s
  tolerance: 0.25
  devices: 3
- hardware: NVIDIA-A100-SXM4-40GB MIG 2g.10gb
  workload: matmul
  sizing: device=cuda products=2 repeats=3 size=256
  figure: bf16
  value: 7.462
  unit: TFLOPS
  tolerance: 0.1
  devices: 2
- hardware: NVIDIA-A100-SXM4-40GB MIG 2g.10gb
  workload: matmul
  sizing: device=cuda products=2 repeats=3 size=256
  figure: fp16
  value: 7.393
  unit: TFLOPS
  tolerance: 0.1
  devices: 2
- hardware: NVIDIA-A100-SXM4-40GB MIG 2g.10gb
  workload: matmul
  sizing: device=cuda products=2 repeats=3 size=256
  figure: fp32
  value: 3.096
  unit: TFLOPS
  tolerance: 0.1
  devices: 2
- hardware: NVIDIA-A100-SXM4-40GB MIG 2g.10gb
  workload: matmul
  sizing: device=cuda products=2 repeats=3 size=256
  figure: tf32
  value: 5.519
  unit: TFLOPS
  tolerance: 0.1
  devices: 2
- hardware: NVIDIA-A100-SXM4-40GB MIG 2g.10gb
  workload: wide-deep
  sizing: batch=512 device=cuda epochs=3 rows=4096 width=64
  figure: training
  value: 4037000.0
  unit: samples/s
  tolerance: 0.25
  devices: 2
- hardware: NVIDIA-A100-SXM4-40GB MIG 3g.20gb
  workload: matmul
  sizing: device=cuda products=2 repeats=3 size=256
  figure: bf16
  value: 8.365
  unit: TFLOPS
  tolerance: 0.1
  devices: 2
- hardware: NVIDIA-A100-SXM4-40GB MIG 3g.20gb
  workload: matmul
  sizing: device=cuda products=2 repeats=3 size=256
  figure: fp16
  value: 8.353
  unit: TFLOPS
  tolerance: 0.1
  devices: 2
- hardware: NVIDIA-A100-SXM4-40GB MIG 3g.20gb
  workload: matmul
  sizing: device=cuda products=2 repeats=3 size=256
  figure: fp32
  value: 4.101
  unit: TFLOPS
  tolerance: 0.1
  devices: 2
- hardware: NVIDIA-A100-SXM4-40GB MIG 3g.20gb
  workload: matmul
  sizing: device=cuda products=2 repeats=3 size=256
  figure: tf32
  value: 6.705
  unit: TFLOPS
  tolerance: 0.1
  devices: 2
- hardware: NVIDIA-A100-SXM4-40GB MIG 3g.20gb
  workload: wide-deep
  sizing: batch=512 device=cuda epochs=3 rows=4096 width=64
  figure: training
  value: 4206000.0
  unit: samples/s
  tolerance: 0.25
  devices: 2
- hardware: NVIDIA-H100-80GB-HBM3
  workload: matmul
  sizing: device=cuda products=2 repeats=3 size=256
  figure: bf16
  value: 10.59
  unit: TFLOPS
  tolerance: 0.1
  devices: 2
- hardware: NVIDIA-H100-80GB-HBM3
  workload: matmul
  sizing: device=cuda products=2 repeats=3 size=256
  figure: fp16
  value: 10.56
  unit: TFLOPS
  tolerance: 0.1
  devices: 2
- hardware: NVIDIA-H100-80GB-HBM3
  workload: matmul
  sizing: device=cuda products=2 repeats=3 size=256
  figure: fp32
  value: 9.453
  unit: TFLOPS
  tolerance: 0.1
  devices: 2
- hardware: NVIDIA-H100-80GB-HBM3
  workload: matmul
  sizing: device=cuda products=2 repeats=3 size=256
  figure: tf32
  value: 10.01
  unit: TFLOPS
  tolerance: 0.1
  devices: 2
- hardware: NVIDIA-H100-80GB-HBM3
  workload: wide-deep
  sizing: batch=512 device=cuda epochs=3 rows=4096 width=64
  figure: training
  value: 4483000.0
  unit: samples/s
  tolerance: 0.25
  devices: 1
- hardware: Tesla-T4 mps
  workload: matmul
  sizing: device=cuda products=2 repeats=3 size=256
  figure: fp16
  value: 6.655
  unit: TFLOPS
  tolerance: 0.1
  devices: 1
- hardware: Tesla-T4 mps
  workload: matmul
  sizing: device=cuda products=2 repeats=3 size=256
  figure: fp32
  value: 4.302
  unit: TFLOPS
  tolerance: 0.1
  devices: 1
- hardware: Tesla-T4 mps
  workload: wide-deep
  sizing: batch=512 device=cuda epochs=3 rows=4096 width=64
  figure: training
  value: 3949000.0
  unit: samples/s
  tolerance: 0.25
  devices: 1
- hardware: Tesla-T4 time-slicing
  workload: matmul
  sizing: device=cuda products=2 repeats=3 size=256
  figure: fp16
  value: 6.623
  unit: TFLOPS
  tolerance: 0.1
  devices: 1
- hardware: Tesla-T4 time-slicing
  workload: matmul
  sizing: device=cuda products=2 repeats=3 size=256
  figure: fp32
  value: 4.234
  unit: TFLOPS
  tolerance: 0.1
  devices: 1
- hardware: Tesla-T4 time-slicing
  workload: wide-deep
  sizing: batch=512 device=cuda epochs=3 rows=4096 width=64
  figure: training
  value: 3938000.0
  unit: samples/s
  tolerance: 0.25
  devices: 1
