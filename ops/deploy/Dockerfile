# From the repository's root: docker build -f ops/deploy/Dockerfile -t tallygate .
# Its commands have been run outside a container. No Docker engine has built it.

FROM python:3.11-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY contracts contracts
COPY worker worker
COPY sql sql
COPY ops/tallygate_ops ops/tallygate_ops
RUN python -m venv /opt/tallygate \
 && /opt/tallygate/bin/pip install --no-cache-dir -c constraints.txt ".[otel]"

FROM python:3.11-slim
RUN useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin tallygate
COPY --from=build /opt/tallygate /opt/tallygate
ENV PATH=/opt/tallygate/bin:$PATH \
    TALLYGATE_CONFIG=/etc/tallygate/tallygate.toml \
    TALLYGATE_WORKER__HTTP_HOST=0.0.0.0
USER 10001:10001
EXPOSE 9464
ENTRYPOINT ["tallygate"]
CMD ["worker"]
