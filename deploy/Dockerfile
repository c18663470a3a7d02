# Build from the repository's root:
#   docker build -f deploy/Dockerfile --build-arg VERSION=v0.1.0 -t topoplace:0.1.0 .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /topoplace ./cmd/topoplace

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /topoplace /usr/local/bin/topoplace
COPY LICENSE /LICENSE
ENV PATH=/usr/local/bin
USER 65532:65532
EXPOSE 7410 7411
ENTRYPOINT ["topoplace"]
