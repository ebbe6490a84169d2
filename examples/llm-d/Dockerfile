# This has not been built. From the repository's root:
#   docker build -f examples/llm-d/Dockerfile -t IMAGE .
ARG PYTHON=3.14
FROM python:$PYTHON-bookworm
ARG ENGINE=vllm
RUN pip install --extra-index-url https://download.pytorch.org/whl/cpu torch==2.16.0
COPY scripts /tmp/
RUN bash /tmp/install_engine.sh "$ENGINE"
COPY . /source
RUN pip install --extra-index-url https://download.pytorch.org/whl/cpu '/source[tpu]'
