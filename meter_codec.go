package main

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"time"

	"github.com/oklog/ulid/v2"
)

var errDamagedRecord = errors.New("a stored record is damaged")

// An encoder builds a stored value from varints, counted text and ids.
//
// The fields that most records lack are a tail, which is left out if all of them are empty.
// A record must therefore be the last thing in its value.
type encoder []byte

func (e encoder) int(n int64) encoder      { return binary.AppendVarint(e, n) }
func (e encoder) text(text string) encoder { return append(e.int(int64(len(text))), text...) }
func (e encoder) id(id ulid.ULID) encoder  { return append(e, id[:]...) }

func (e encoder) flag(set bool) encoder {
	if set {
		return e.int(1)
	}
	return e.int(0)
}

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
	if size <= 0 {
		d.take(-1)
		return 0
	}
	d.data = d.data[size:]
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

func (d *decoder) text() string  { return string(d.take(d.int())) }
func (d *decoder) flag() bool    { return d.int() != 0 }
func (d *decoder) hasMore() bool { return len(d.data) > 0 }

// count reads the length of a list. Each item takes a byte at least, so damage cannot ask for much memory.
func (d *decoder) count() int64 {
	n := d.int()
	if n < 0 || n > int64(len(d.data)) {
		d.take(-1)
		return 0
	}
	return n
}

func (e encoder) amounts(all amounts) encoder {
	e = e.int(int64(len(all)))
	for _, one := range all {
		e = e.text(string(one.meter)).int(one.quantity)
	}
	return e
}

func (d *decoder) amounts() (all amounts) {
	for range d.count() {
		all = append(all, amount{meterName(d.text()), d.int()})
	}
	return all
}

func (e encoder) tally(t *tally) encoder {
	if e = e.int(t.Count).int(t.Quantity); len(t.Quantities)+len(t.credited) > 0 {
		e = e.amounts(t.Quantities).amounts(t.credited)
	}
	return e
}

func (d *decoder) tally() (t tally) {
	if t.total = (total{d.int(), d.int()}); d.hasMore() {
		t.Quantities, t.credited = d.amounts(), d.amounts()
	}
	return t
}

// unlessSame stores an endpoint that mostly repeats the event's own as nothing.
func unlessSame(name, usual endpoint) string {
	if name == usual {
		return ""
	}
	return string(name)
}

// event leaves out the id, the user, the day and the note of a void. The time is stored as its distance from the id's, which is short.
func (e encoder) event(ev *event) encoder {
	return e.int(ev.quantity).int(int64(ev.occurredAt.Sub(ev.id.Timestamp()))).text(string(ev.endpoint)).text(unlessSame(ev.countedAs, ev.endpoint)).eventExtras(ev)
}

// eventExtras adds nothing for a plain event.
func (e encoder) eventExtras(ev *event) encoder {
	isRich := len(ev.quantities)+len(ev.pool)+len(ev.draws) > 0
	if isRich || ev.key != "" || !ev.apiKey.IsZero() {
		if e = e.text(string(ev.key)).flag(!ev.apiKey.IsZero()); !ev.apiKey.IsZero() {
			e = e.id(ev.apiKey)
		}
	}
	if isRich {
		e = e.amounts(ev.quantities).text(string(ev.pool)).text(unlessSame(ev.pooledAs, ev.endpoint)).int(int64(len(ev.draws)))
		for _, drawn := range ev.draws {
			e = e.id(drawn.grant).text(string(drawn.meter)).int(drawn.quantity).flag(drawn.fromPool)
		}
	}
	return e
}

// event fills in one that has its id already.
func (d *decoder) event(ev *event) {
	ev.quantity, ev.occurredAt, ev.endpoint = d.int(), ev.id.Timestamp().UTC().Add(time.Duration(d.int())), endpoint(d.text())
	ev.countedAs = cmp.Or(endpoint(d.text()), ev.endpoint)
	d.eventExtras(ev)
}

// eventExtras fills in an event that has its endpoint already.
func (d *decoder) eventExtras(ev *event) {
	if !d.hasMore() {
		return
	}
	if ev.key = idempotencyKey(d.text()); d.flag() {
		ev.apiKey = d.id()
	}
	if !d.hasMore() {
		return
	}
	if ev.quantities, ev.pool, ev.pooledAs = d.amounts(), userID(d.text()), endpoint(d.text()); ev.pool != "" {
		ev.pooledAs = cmp.Or(ev.pooledAs, ev.endpoint)
	}
	for range d.count() {
		ev.draws = append(ev.draws, draw{d.id(), amount{meterName(d.text()), d.int()}, d.flag()})
	}
}

func (e encoder) hold(h *hold) encoder {
	e = e.id(h.id).text(string(h.user)).text(string(h.endpoint)).int(h.quantity).int(int64(h.day)).
		int(h.expires.UnixMilli()).int(int64(h.state)).int(h.settled).id(h.eventID)
	if len(h.quantities)+len(h.settledQuantities)+len(h.pool) > 0 || !h.renewed.IsZero() {
		e = e.amounts(h.quantities).amounts(h.settledQuantities).text(string(h.pool))
	}
	if !h.renewed.IsZero() {
		e = e.int(h.renewed.UnixMilli())
	}
	return e
}

func (d *decoder) hold() *hold {
	h := &hold{
		id: d.id(), user: userID(d.text()), endpoint: endpoint(d.text()), quantity: d.int(), day: day(d.int()),
		expires: time.UnixMilli(d.int()).UTC(), state: holdState(d.int()), settled: d.int(), eventID: d.id(),
	}
	if d.hasMore() {
		h.quantities, h.settledQuantities, h.pool = d.amounts(), d.amounts(), userID(d.text())
	}
	if d.hasMore() {
		h.renewed = time.UnixMilli(d.int()).UTC()
	}
	return h
}

// receipt leaves out the key. Before quantities comes a time even if there is none, since both are optional.
func (e encoder) receipt(r *receipt) encoder {
	e = e.id(r.id).int(int64(r.ttl / time.Second)).int(int64(r.operation)).int(r.quantity).text(string(r.endpoint))
	if r.operation == opSettle {
		e = e.id(r.holdID)
	} else if !r.occurredAt.IsZero() || len(r.quantities) > 0 {
		e = e.int(r.occurredAt.Unix()).int(int64(r.occurredAt.Nanosecond()))
	}
	if len(r.quantities) > 0 {
		e = e.amounts(r.quantities)
	}
	return e
}

func (d *decoder) receipt(key idempotencyKey) *receipt {
	r := &receipt{key: key, id: d.id(), ttl: time.Duration(d.int()) * time.Second}
	r.operation, r.quantity, r.endpoint = operation(d.int()), d.int(), endpoint(d.text())
	if r.operation == opSettle {
		r.holdID = d.id()
	} else if d.hasMore() {
		r.occurredAt = time.Unix(d.int(), d.int()).UTC()
	}
	if d.hasMore() {
		r.quantities = d.amounts()
	}
	return r
}

func (e encoder) windows(all []window) encoder {
	for _, w := range all {
		e = e.text(string(w.meter)).text(string(w.per)).text(string(w.endpoint)).int(w.used).int(w.ends.UnixNano())
	}
	return e
}

func (d *decoder) windows() (all []window) {
	for d.hasMore() {
		all = append(all, window{meterName(d.text()), period(d.text()), endpoint(d.text()), d.int(), time.Unix(0, d.int()).UTC()})
	}
	return all
}

// A document is a record that changes seldom, and is stored as JSON.
type document interface {
	quota | plan | apiKey | auditEntry | alert | alertMessage | voidNote | steadyState | grant | declaredMeter
}

func encodeDocument[D document](d *D) []byte {
	encoded, err := json.Marshal(d)
	if err != nil {
		panic(err) // These types hold nothing that JSON cannot.
	}
	return encoded
}

// takeDocument takes the rest of the data, and never returns nil.
func takeDocument[D document](d *decoder) *D {
	taken := new(D)
	if err := json.Unmarshal(d.take(int64(len(d.data))), taken); err != nil {
		d.err = errDamagedRecord
	}
	return taken
}
