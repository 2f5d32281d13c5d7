package main

import (
	"container/list"
	"sync"
)

const (
	// maxStrangerBytes bounds the unfinished requests of all untrusted connections.
	// Parsed, the worst headers take about 25 times their size.
	maxStrangerBytes     = 1 << 20
	ordinaryRequestBytes = 2 << 10 // A key holder's request up to this size stops counting once its key is checked.
	handshakeBytes       = 2 << 10 // So much of a TLS handshake is not counted.

	maxUnreadReplies = 16 << 20 // for each role
	smallReplyBytes  = 4 << 10  // A reply up to this size fits the connection's own buffer.
)

// A memoryPool bounds the bytes that slow clients keep in memory. Past its
// capacity it closes the connections that have held theirs longest. Refusing
// the newcomer instead would let slow clients lock out the quick ones.
type memoryPool struct {
	capacity int64

	mu     sync.Mutex
	used   int64
	places map[*connection]*list.Element
	byAge  list.List // of *holding
}

type holding struct {
	conn  *connection
	bytes int64
}

// hold sets how much a connection holds.
func (p *memoryPool) hold(conn *connection, bytes int64) {
	if conn == nil || bytes <= 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.places == nil {
		p.places = map[*connection]*list.Element{}
	}
	if p.places[conn] == nil {
		p.places[conn] = p.byAge.PushBack(&holding{conn: conn})
	}
	held := p.places[conn].Value.(*holding)
	p.used, held.bytes = p.used+bytes-held.bytes, bytes
	for p.used > p.capacity {
		if oldest := p.remove(p.byAge.Front()); oldest.cut(connectionOwed) {
			oldest.table.shed.Add(1)
		}
	}
}

func (p *memoryPool) release(conn *connection) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if place := p.places[conn]; place != nil {
		p.remove(place)
	}
}

func (p *memoryPool) remove(place *list.Element) *connection {
	held := p.byAge.Remove(place).(*holding)
	p.used -= held.bytes
	delete(p.places, held.conn)
	return held.conn
}
