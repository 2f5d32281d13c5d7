package e2e

import (
	"net"
	"sync/atomic"
	"testing"
)

// A relay is a network that can fail: it passes TCP connections on to one server.
type relay struct {
	address string
	// While it is silent, it takes connections and data, and passes on nothing.
	isSilent atomic.Bool
	cutter   atomic.Pointer[cutter]
}

// A cutter says whether to break a connection in place of passing on a piece of data.
type cutter func(isReply bool, data []byte) bool

func (r *relay) cutWhen(cuts cutter) { r.cutter.Store(&cuts) }
func (r *relay) stopCutting()        { r.cutter.Store(nil) }

func startRelay(t *testing.T, serverAddress string) *relay {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	r := &relay{address: listener.Addr().String()}
	go func() {
		for {
			caller, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", serverAddress)
			if err != nil {
				_ = caller.Close()
				continue
			}
			go r.pass(caller, server, false)
			go r.pass(server, caller, true)
		}
	}()
	return r
}

func (r *relay) pass(from, to net.Conn, isReply bool) {
	defer from.Close()
	defer to.Close()
	buffer, hasLostData := make([]byte, 64<<10), false
	for {
		n, err := from.Read(buffer)
		if cuts := r.cutter.Load(); err != nil || cuts != nil && (*cuts)(isReply, buffer[:n]) {
			return
		}
		// TCP never delivers what comes after a gap.
		if hasLostData = hasLostData || r.isSilent.Load(); hasLostData {
			continue
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}
