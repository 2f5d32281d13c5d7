package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"
)

// The commands that call the running server, which holds the store's lock.

func runBackup(ctx context.Context, in *invocation) error {
	if in.args[0] == "-" {
		_, err := in.fetch(ctx, "/backup", in.stdout)
		return err
	}
	return in.saveAs(in.args[0], func(file *os.File) error {
		size, err := in.fetch(ctx, "/backup", file)
		if err != nil {
			return err
		}
		if _, err := checkBackup(file, size); err != nil {
			return fmt.Errorf("the backup that arrived was not kept: %w", err)
		}
		return nil
	})
}

func runExport(ctx context.Context, in *invocation) error {
	save := func(w io.Writer) error {
		_, err := in.fetch(ctx, "/usage/export?"+in.exportQuery.Encode(), w)
		return err
	}
	if len(in.args) == 0 || in.args[0] == "-" {
		return save(in.stdout)
	}
	if filepath.Ext(in.args[0]) == ".jsonl" && !in.exportQuery.Has("format") {
		in.exportQuery.Set("format", "jsonl")
	}
	return in.saveAs(in.args[0], func(file *os.File) error { return save(file) })
}

// saveAs replaces a file only with a whole new one, and never replaces a device or a directory.
func (in *invocation) saveAs(path string, fill func(*os.File) error) error {
	if existing, err := os.Lstat(path); err == nil && !existing.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file; name one to write", path)
	}
	if err := writeFileAtomically(path, fill); err != nil {
		return err
	}
	_, err := fmt.Fprintln(in.stdout, "saved", path)
	return err
}

func runHealth(ctx context.Context, in *invocation) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	var body io.ReadCloser
	var err error
	if address := in.config.internalAddr; address != "" {
		body, err = get(ctx, nil, address, "/healthz", nil)
	} else {
		body, err = in.getFromAPI(ctx, "/openapi.json", nil)
	}
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(in.stdout, "ok")
	return firstError(err, body.Close())
}

// fetch copies one of the admin's downloads.
func (in *invocation) fetch(ctx context.Context, path string, w io.Writer) (size int64, err error) {
	keys := in.config.adminSecrets
	if keys == nil {
		if keys, err = readKeys(filepath.Join(in.config.dataDir, adminKeyFile)); err != nil {
			return 0, fmt.Errorf("set ADMIN_KEY, or DATA_DIR as the server has it: %w", err)
		}
	}
	body, err := in.getFromAPI(ctx, path, http.Header{"X-Admin-Key": keys[:1]})
	if err != nil {
		return 0, err
	}
	defer body.Close()
	p := newProgress(ctx, in.stderr, "kB received", 1000)
	defer p.finish()
	if size, err = io.Copy(w, io.TeeReader(body, p)); err != nil {
		return size, fmt.Errorf("the download was cut off: %w", err)
	}
	return size, nil
}

// getFromAPI trusts exactly the certificate in TLS_CERT, whose names need not include loopback.
func (in *invocation) getFromAPI(ctx context.Context, path string, header http.Header) (io.ReadCloser, error) {
	var pinned *tls.Config
	if in.config.tlsCert != "" {
		content, err := os.ReadFile(in.config.tlsCert)
		if err != nil {
			return nil, fmt.Errorf("TLS_CERT: %w", err)
		}
		pinned = &tls.Config{
			InsecureSkipVerify: true, //nolint:gosec // VerifyConnection does the check
			VerifyConnection: func(state tls.ConnectionState) error {
				for block, rest := pem.Decode(content); block != nil; block, rest = pem.Decode(rest) {
					if bytes.Equal(block.Bytes, state.PeerCertificates[0].Raw) {
						return nil
					}
				}
				return errors.New("the server's certificate is not the one in TLS_CERT; restart it if the file was renewed")
			},
		}
	}
	return get(ctx, pinned, in.config.listenAddr, path, header)
}

func get(ctx context.Context, secure *tls.Config, listenAddr, path string, header http.Header) (io.ReadCloser, error) {
	scheme := "http://"
	if secure != nil {
		scheme = "https://"
	}
	if host, port, _ := net.SplitHostPort(listenAddr); host == "" || net.ParseIP(host).IsUnspecified() {
		listenAddr = net.JoinHostPort("127.0.0.1", port)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, scheme+listenAddr+path, nil)
	if err != nil {
		return nil, err
	}
	maps.Copy(request.Header, header)
	// A bare transport uses no proxy and follows no redirect, so the key goes nowhere else.
	transport := &http.Transport{TLSClientConfig: secure, DisableKeepAlives: true}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("cannot reach meterd at %s; is it running with these settings? %w", listenAddr, err)
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	problem := struct{ Detail string }{}
	text, _ := io.ReadAll(io.LimitReader(response.Body, 4<<10))
	if json.Unmarshal(text, &problem) != nil {
		problem.Detail = string(bytes.TrimSpace(text))
	}
	return nil, fmt.Errorf("the server answered %d: %s", response.StatusCode, problem.Detail)
}
