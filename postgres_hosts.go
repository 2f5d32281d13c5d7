//go:build postgres

package main

import (
	"cmp"
	"context"
	"net"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// A primaryFinder has each connection try the host first that was the primary last. After
// a failover, every new connection would otherwise wait for the machine that is gone.
type primaryFinder struct {
	last atomic.Value // the host, as the URL names it, and its port
}

// prepare changes the configuration of one connection.
func (f *primaryFinder) prepare(_ context.Context, c *pgx.ConnConfig) error {
	hosts, last := append([]*pgconn.FallbackConfig{{Host: c.Host, Port: c.Port, TLSConfig: c.TLSConfig}}, c.Fallbacks...), f.last.Load()
	rank := func(h *pgconn.FallbackConfig) int {
		if last == net.JoinHostPort(h.Host, strconv.Itoa(int(h.Port))) {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(hosts, func(a, b *pgconn.FallbackConfig) int { return cmp.Compare(rank(a), rank(b)) })
	c.Host, c.Port, c.TLSConfig, c.Fallbacks = hosts[0].Host, hosts[0].Port, hosts[0].TLSConfig, hosts[1:]

	names, lookUp := map[string]string{}, c.LookupFunc
	c.LookupFunc = func(ctx context.Context, host string) ([]string, error) {
		addresses, err := lookUp(ctx, host)
		for _, address := range addresses {
			names[address] = host
		}
		return addresses, err
	}
	c.ValidateConnect = func(ctx context.Context, conn *pgconn.PgConn) error {
		err := pgconn.ValidateConnectTargetSessionAttrsReadWrite(ctx, conn)
		if address, port, _ := net.SplitHostPort(conn.Conn().RemoteAddr().String()); err == nil {
			f.last.Store(net.JoinHostPort(names[address], port))
		}
		return err
	}
	return nil
}
