# One image for serving, the Prefect server and worker, and Ray's nodes: a cluster needs the same versions everywhere.
FROM python:3.14.8-slim-bookworm

# torch.compile needs a C compiler on a GPU. PyPI's torch includes CUDA; TORCH_INDEX can name an index of CPU builds.
RUN apt-get update && apt-get install -y --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*
ARG TORCH_INDEX=""
COPY constraints.txt /source/
RUN pip install --no-cache-dir --constraint /source/constraints.txt ${TORCH_INDEX:+--index-url $TORCH_INDEX} torch
COPY . /source
RUN pip install --no-cache-dir --constraint /source/constraints.txt '/source[postgres,delta,iceberg]' && rm -rf /source

RUN useradd --create-home --uid 1000 adloom && install --directory --owner adloom /state /project
USER adloom
WORKDIR /project
CMD ["adloom", "--help"]
