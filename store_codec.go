package main

import (
	"cmp"
	"encoding/binary"
	"errors"
	"time"

	"github.com/oklog/ulid/v2"
)

var errDamagedRecord = errors.New("a stored record is damaged")

// An encoder builds a stored value from varints, counted text and ids.
type encoder []byte

func (e encoder) int(n int64) encoder      { return binary.AppendVarint(e, n) }
func (e encoder) text(text string) encoder { return append(e.int(int64(len(text))), text...) }
func (e encoder) id(id ulid.ULID) encoder  { return append(e, id[:]...) }

// A decoder reads back keys and values. After a short read it returns zeros
// and err reports the damage, so callers check once at the end.
type decoder struct {
	data []byte
	err  error
}

func (d *decoder) take(size int64) []byte {
	if size < 0 || size > int64(len(d.data)) {
		d.data, d.err = nil, errDamagedRecord
		return nil
	}
	taken := d.data[:size]
	d.data = d.data[size:]
	return taken
}

func (d *decoder) int() int64 {
	n, size := binary.Varint(d.data)
	d.take(int64(cmp.Or(size, -1))) // A size of 0 means that the data ended early.
	return n
}

func (d *decoder) bigEndian(size int64) (n uint64) {
	for _, b := range d.take(size) {
		n = n<<8 | uint64(b)
	}
	return n
}

func (d *decoder) id() (id ulid.ULID) {
	copy(id[:], d.take(int64(len(id))))
	return id
}

func (d *decoder) text() string { return string(d.take(d.int())) }

// The parts of a key, after its table's byte.
func keyDecoder(k key) decoder     { return decoder{data: k[1:]} }
func (d *decoder) keyUser() userID { return userID(d.take(int64(d.bigEndian(1)))) }
func (d *decoder) keyDay() day     { return day(uint32(d.bigEndian(4)) - 1<<31) }

type storedCounter struct {
	counter
	newest position // of the last event that it counts
}

func (c *storedCounter) encode(e encoder) encoder {
	return e.int(c.Count).int(c.Quantity).int(int64(c.newest))
}

// decodeCounter takes the part of the key that follows the user.
func decodeCounter(dayAndEndpoint, value []byte) (c storedCounter, err error) {
	k, v := decoder{data: dayAndEndpoint}, decoder{data: value}
	c.day = k.keyDay()
	c.endpoint, c.total, c.newest = endpoint(k.data), total{v.int(), v.int()}, position(v.int())
	return c, firstError(k.err, v.err)
}

// Events are stored in order of arrival, each linked to the previous one of its user and day.
type storedEvent struct {
	event
	previous position // 0 for the first
}

func (ev *storedEvent) position() position {
	_, at := locateEvent(ev.id)
	return at
}

// An event's link and time are stored as distances from its position, which are short.
func (ev *storedEvent) encode(e encoder) encoder {
	var back position
	if ev.previous != 0 {
		back = ev.position() - ev.previous
	}
	countedAs := ev.countedAs
	if countedAs == ev.endpoint {
		countedAs = ""
	}
	return e.text(string(ev.user)).int(int64(back)).int(ev.quantity).
		int(int64(ev.occurredAt.Sub(ev.position().time()))).text(string(ev.endpoint)).text(string(countedAs))
}

func decodeEvent(stored key, value []byte) (ev storedEvent, err error) {
	k, v := keyDecoder(stored), decoder{data: value}
	ev.day, ev.user = k.keyDay(), userID(v.text())
	at := position(k.bigEndian(8))
	if back := position(v.int()); back > 0 {
		ev.previous = at - back
	}
	ev.id, ev.quantity = eventID(at, ev.day, ev.user), v.int()
	ev.occurredAt = at.time().Add(time.Duration(v.int()))
	ev.endpoint = endpoint(v.text())
	ev.countedAs = cmp.Or(endpoint(v.text()), ev.endpoint)
	return ev, firstError(k.err, v.err)
}

func (e encoder) hold(h *hold) encoder {
	return e.id(h.id).text(string(h.user)).text(string(h.endpoint)).int(h.quantity).int(int64(h.day)).
		int(h.expires.UnixMilli()).int(int64(h.state)).int(h.settled).id(h.eventID)
}

func decodeHold(value []byte) (hold, error) {
	v := decoder{data: value}
	h := hold{
		id: v.id(), user: userID(v.text()), endpoint: endpoint(v.text()), quantity: v.int(), day: day(v.int()),
		expires: time.UnixMilli(v.int()), state: holdState(v.int()), settled: v.int(), eventID: v.id(),
	}
	return h, v.err
}

func (e encoder) receipt(r *receipt) encoder {
	e = e.id(r.id).int(int64(r.ttl / time.Second)).int(int64(r.operation)).int(r.quantity).text(string(r.endpoint))
	if !r.occurredAt.IsZero() {
		e = e.int(r.occurredAt.Unix()).int(int64(r.occurredAt.Nanosecond()))
	}
	if r.operation == opSettle {
		e = e.id(r.holdID)
	}
	return e
}

// decodeReceipt leaves out the receipt's key.
func decodeReceipt(value []byte) (receipt, error) {
	v := decoder{data: value}
	r := receipt{id: v.id(), ttl: time.Duration(v.int()) * time.Second}
	r.operation, r.quantity, r.endpoint = operation(v.int()), v.int(), endpoint(v.text())
	if r.operation == opSettle {
		r.holdID = v.id()
	} else if len(v.data) > 0 {
		r.occurredAt = time.Unix(v.int(), v.int()).UTC()
	}
	return r, v.err
}
