# From the top of the checkout: docker build -f examples/kuberay/Dockerfile -t YOUR_REGISTRY/efttsa .
FROM rayproject/ray:2.61.0-py311-cpu
COPY --chown=ray pyproject.toml README.md /home/ray/efttsa/
COPY --chown=ray ray_efttsa /home/ray/efttsa/ray_efttsa
RUN pip install --no-cache-dir /home/ray/efttsa
