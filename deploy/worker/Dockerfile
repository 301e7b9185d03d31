# From the repository's folder: docker build --file deploy/worker/Dockerfile --tag keryx-worker:0.1.0 .
FROM python:3.13-slim-bookworm
COPY sdk/python /tmp/sdk
RUN pip install --no-cache-dir /tmp/sdk && rm -rf /tmp/sdk
COPY deploy/worker/worker.py /app/worker.py
USER 65532:65532
CMD ["python", "/app/worker.py"]
