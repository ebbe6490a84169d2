# Two model servers for llm-d's router, on GKE. This has not been run on a cluster.
# docs/serving.md has the commands, and what to change for SGLang.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: torch-tpu-server
spec:
  replicas: 2
  selector:
    matchLabels:
      app: torch-tpu-server
  template:
    metadata:
      labels:
        app: torch-tpu-server
        llm-d.ai/engine-type: vllm  # Tells the router the names of the gauges.
    spec:
      nodeSelector:
        cloud.google.com/gke-tpu-accelerator: tpu-v6e-slice
        cloud.google.com/gke-tpu-topology: 1x1
      containers:
        - name: server
          image: IMAGE
          command: [vllm, serve, HuggingFaceTB/SmolLM2-135M-Instruct, --port=8000]
          env:
            # A pod without its chip then fails, and does not serve from the CPU.
            - {name: TORCH_TPU_PLATFORM, value: tpu}
            - {name: VLLM_NO_USAGE_STATS, value: "1"}
          ports:
            - {name: http, containerPort: 8000}
          resources:
            limits:
              google.com/tpu: 1
          startupProbe:  # The port opens after the warm-up.
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            failureThreshold: 180
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          volumeMounts:
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - name: shared-memory
          emptyDir: {medium: Memory}
