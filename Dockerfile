# One image for CPU and CUDA: torch's Linux wheels bring the CUDA libraries, and `--gpus all` the driver.
FROM python:3.11-slim

COPY pyproject.toml README.md LICENSE scripts/constraints.txt /source/
COPY dqn /source/dqn
COPY configs /source/configs
RUN python -m pip install --no-cache-dir --constraint /source/constraints.txt /source \
    && rm -r /source \
    && useradd --create-home --uid 1000 dqn

# There is no C compiler here, which some of torch's GPU kernels would need on first use.
ENV TORCH_DISABLE_NATIVE_JIT=1

USER dqn
WORKDIR /home/dqn
RUN mkdir runs
ENTRYPOINT ["dqn"]
CMD ["train"]
