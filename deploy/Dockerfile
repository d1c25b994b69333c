# Build from the project's root: docker build -f deploy/Dockerfile -t habitus .

FROM python:3.11-slim AS base

FROM base AS build
# For a platform on which a dependency has no wheel.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*
RUN python -m venv /opt/habitus
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/root/.cache/pip \
    /opt/habitus/bin/pip install --constraint constraints.txt .

FROM base
RUN useradd --uid 10001 --create-home habitus
COPY --from=build /opt/habitus /opt/habitus
ENV PATH=/opt/habitus/bin:$PATH PYTHONUNBUFFERED=1
# A number, so that Kubernetes can verify runAsNonRoot.
USER 10001
WORKDIR /home/habitus
EXPOSE 4104
ENTRYPOINT ["habitus"]
CMD ["--help"]
