# From the root of a git clone: docker build -f deploy/Dockerfile -t meterd .
# For DATABASE_URL, add: --build-arg TAGS=postgres
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH TAGS
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -tags "$TAGS" -buildvcs=true -trimpath -o /out/meterd .
RUN mkdir /out/data

FROM scratch
COPY --from=build /out/meterd /meterd
# The roots verify an https WEBHOOK_URL. Time zones are in the binary.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
# A new volume takes its owner from this directory.
COPY --from=build --chown=65532:65532 /out/data /data
USER 65532:65532
ENV LISTEN_ADDR=:8080 DATA_DIR=/data
VOLUME /data
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=6s --start-period=30s CMD ["/meterd", "health"]
ENTRYPOINT ["/meterd"]
