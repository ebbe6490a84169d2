# This has not been built. From the repository's root:
#   docker build -f examples/llm-d/Dockerfile -t IMAGE .
FROM python:3.11-bookworm
ARG ENGINE=vllm
RUN pip install --extra-index-url https://download.pytorch.org/whl/cpu torch==2.13.0
COPY scripts /tmp/
RUN bash /tmp/install_engine.sh "$ENGINE"
COPY . /source
RUN pip install --extra-index-url https://download.pytorch.org/whl/cpu '/source[tpu]'
