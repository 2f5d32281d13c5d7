package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"strconv"
	"syscall"
)

// listenAPI prefers a socket from systemd, on which connections queue while meterd restarts.
func listenAPI(cfg *config) (listener net.Listener, err error) {
	var certificate tls.Certificate
	if cfg.tlsCert != "" {
		if certificate, err = tls.LoadX509KeyPair(cfg.tlsCert, cfg.tlsKey); err != nil {
			return nil, fmt.Errorf("TLS_CERT and TLS_KEY: %w", err)
		}
	}
	if os.Getenv("LISTEN_PID") == strconv.Itoa(os.Getpid()) {
		listener, err = inheritListener(os.Getenv("LISTEN_FDS"))
	} else {
		listener, err = listen("LISTEN_ADDR", cfg.listenAddr)
	}
	if err != nil || cfg.tlsCert == "" {
		return listener, err
	}
	return tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{certificate}}), nil
}

func listen(setting, address string) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", setting, err)
	}
	return prepareListener(listener.(*net.TCPListener)), nil
}

func inheritListener(count string) (net.Listener, error) {
	if count != "1" {
		return nil, fmt.Errorf("LISTEN_FDS is %q, but meterd takes one socket: give the socket unit one ListenStream", count)
	}
	const firstPassed = 3
	file := os.NewFile(firstPassed, "descriptor 3")
	defer file.Close()
	listener, err := net.FileListener(file)
	if err != nil {
		return nil, fmt.Errorf("LISTEN_FDS: %w", err)
	}
	tcp, ok := listener.(*net.TCPListener)
	if !ok {
		return nil, errors.New("LISTEN_FDS: the socket must be TCP, since clients are told apart by address")
	}
	return prepareListener(tcp), nil
}

// prepareListener keeps unread replies out of the kernel, which would take
// megabytes for each connection, unseen by any bound of meterd's.
func prepareListener(listener *net.TCPListener) net.Listener {
	const tcpNotSentLowat, unsentBytes = 25, 16 << 10
	if raw, err := listener.SyscallConn(); err == nil && runtime.GOOS == "linux" {
		// Connections inherit the option. A kernel that lacks it still serves.
		_ = raw.Control(func(fd uintptr) {
			_ = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, tcpNotSentLowat, unsentBytes)
		})
	}
	return connectionListener{listener}
}
