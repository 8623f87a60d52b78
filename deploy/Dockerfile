# From the repository's root: docker build -f deploy/Dockerfile -t memroute .
FROM python:3.11-slim-bookworm AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY memroute memroute
RUN python -m venv /opt/memroute \
    && /opt/memroute/bin/pip install --no-cache-dir --constraint constraints.txt ".[cluster,discord,feishu,mcp,wechat]"

FROM python:3.11-slim-bookworm
RUN groupadd --gid 10001 memroute \
    && useradd --uid 10001 --gid 10001 --no-create-home --home-dir /data --shell /usr/sbin/nologin memroute \
    && install -d -o 10001 -g 10001 -m 0700 /data /models
COPY --from=build /opt/memroute /opt/memroute
# The embedding model is fetched into /models at the first start.
ENV PATH=/opt/memroute/bin:$PATH \
    MEMROUTE_DATA=/data \
    HF_HOME=/models
USER 10001:10001
WORKDIR /data
VOLUME ["/data", "/models"]
EXPOSE 8700
# A new node of a large cluster builds its index first.
HEALTHCHECK --interval=10s --timeout=5s --start-period=10m \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8700); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["memroute"]
CMD ["serve", "--host", "0.0.0.0", "--json"]
