# Two images: `proxy` is LiteLLM with the plug-in, and `service`, the default, is `tightrope serve`.
# docs/deploy/containers.md explains them, and says how far they have been checked.

FROM python:3.14-slim AS base
ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore
RUN useradd --uid 10001 --no-create-home tightrope
COPY pyproject.toml README.md LICENSE /opt/tightrope/
COPY src /opt/tightrope/src

FROM base AS proxy
RUN pip install /opt/tightrope "litellm[proxy]==1.108.22"
USER 10001
EXPOSE 4000
HEALTHCHECK --interval=10s --timeout=5s --start-period=2m \
    CMD ["python", "-c", "import urllib.request as web; web.urlopen('http://127.0.0.1:4000/health/liveliness')"]
CMD ["litellm", "--config", "/etc/litellm/config.yaml", "--host", "0.0.0.0", "--port", "4000"]

FROM base AS service
RUN pip install "/opt/tightrope[postgres]"
RUN install -d -o 10001 /var/lib/tightrope
ENV TIGHTROPE_CACHE=/var/cache/tightrope TIGHTROPE_STORE=/var/lib/tightrope/tightrope.db
COPY deploy/*.toml /etc/tightrope/
# The cache belongs to root, so the service can read its code but cannot change it.
RUN chmod -R a+rX /etc/tightrope && tightrope compile /etc/tightrope/*.toml
USER 10001
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=5s --start-period=1m \
    CMD ["python", "-c", "import urllib.request as web; web.urlopen('http://127.0.0.1:8080/healthz')"]
CMD ["sh", "-c", "exec tightrope serve /etc/tightrope/*.toml --host 0.0.0.0 --port 8080"]
