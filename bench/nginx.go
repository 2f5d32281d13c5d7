package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// startNginx runs deploy/nginx.conf, and beside it a server that proxies with no gate.
func (b *bench) startNginx(m *meterd, backEnd string) (gated *process, ungated string, err error) {
	shipped, err := os.ReadFile("../deploy/nginx.conf")
	if err != nil {
		return nil, "", err
	}
	address, ungated := freeAddress(), freeAddress()
	// Both servers keep their connections to the back end, so the gate is the only difference.
	const proxy = `proxy_pass http://api; proxy_http_version 1.1; proxy_set_header Connection "";`
	site := strings.NewReplacer("127.0.0.1:8080", m.address, "127.0.0.1:8000", address,
		"proxy_pass http://127.0.0.1:3000;", proxy, "YOUR_MACHINE_KEY", machineKey).Replace(string(shipped))
	config := fmt.Sprintf(`daemon off; pid nginx.pid; error_log stderr; events {}
http {
  access_log off;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  upstream api { server %s; keepalive 64; }
  server { listen %s; location / { %s } }
%s}`, backEnd, ungated, proxy, site)
	dir := filepath.Join(b.dir, "nginx")
	if err := errors.Join(os.Mkdir(dir, 0o700), os.WriteFile(filepath.Join(dir, "nginx.conf"), []byte(config), 0o600)); err != nil {
		return nil, "", err
	}
	gated, err = startProcess(exec.Command("nginx", "-p", dir, "-c", "nginx.conf"), address)
	return gated, ungated, err
}

// nginx measures what the gate adds to a proxied request.
func (b *bench) nginx() error {
	backEnd, err := startEmpty()
	if err != nil {
		return err
	}
	defer backEnd.stop()
	m, err := b.startMeterd("TRUSTED_PROXIES=127.0.0.1")
	if err != nil {
		return err
	}
	defer m.remove()
	w := workload{name: "nginx", load: load{templates: get("/orders/42", "Authorization: Bearer <apikey>"), users: b.users}, events: 1}
	if err := withKeys(m, &w.load); err != nil {
		return err
	}
	gated, ungated, err := b.startNginx(m, backEnd.address)
	if err != nil {
		return err
	}
	defer gated.stop()

	printHeader("Connections", "Per second, no gate", "With the gate", "Median, no gate, ms", "With the gate")
	for _, w.connections = range []int{1, 64} {
		var columns [4][]float64
		for range b.runs {
			without, err := b.wrk(w.load, b.duration, ungated)
			with, gatedErr := b.checked(m, &w, b.duration, gated.address)
			if err = errors.Join(err, gatedErr); err != nil {
				return err
			}
			for i, value := range []float64{without.perSecond(), with.perSecond(), without.P50 / 1000, with.P50 / 1000} {
				columns[i] = append(columns[i], value)
			}
		}
		fmt.Printf("| %d | %.0f | %.0f | %.2f | %.2f |\n", w.connections, median(columns[0]), median(columns[1]), median(columns[2]), median(columns[3]))
	}
	return nil
}
