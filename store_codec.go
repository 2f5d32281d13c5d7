package main

// The parts of a key, after its table's byte.
func keyDecoder(k key) decoder     { return decoder{data: k[1:]} }
func (d *decoder) keyUser() userID { return userID(d.take(int64(d.bigEndian(1)))) }
func (d *decoder) keyDay() day     { return day(uint32(d.bigEndian(4)) - 1<<31) }

// decodeCounter takes the part of the key that follows the user.
func decodeCounter(name, value []byte) (c counter, err error) {
	k, v := decoder{data: name}, decoder{data: value}
	c.day, c.tally = k.keyDay(), v.tally()
	if last := len(k.data) - 1; last >= 0 && book(k.data[last]) <= poolBook {
		c.book, k.data = book(k.data[last]), k.data[:last]
	}
	c.endpoint = endpoint(k.data)
	return c, firstError(k.err, v.err)
}

// A storedDay sums a user's counters of one day, so that neither a decision nor the overview has to read them.
type storedDay struct {
	day      day
	counters int32
	newest   position // of the user's last event that day, or 0
	pooled   total    // the part of the tally that is in poolBook
	tally
}

func (d *storedDay) add(c *counter) {
	if d.tally.add(&c.tally); c.book == poolBook {
		d.pooled.add(c.total)
	}
}

func (d *storedDay) own() total {
	return total{d.Count - d.pooled.Count, d.Quantity - d.pooled.Quantity}
}

func (d *storedDay) encode(e encoder) encoder {
	return e.int(int64(d.counters)).int(int64(d.newest)).int(d.pooled.Count).int(d.pooled.Quantity).tally(&d.tally)
}

func decodeDay(d day, value []byte) (storedDay, error) {
	v := decoder{data: value}
	stored := storedDay{d, int32(v.int()), position(v.int()), total{v.int(), v.int()}, v.tally()}
	return stored, v.err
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

// The link is stored as a distance, which is short.
func (ev *storedEvent) encode(e encoder) encoder {
	var back position
	if ev.previous != 0 {
		back = ev.position() - ev.previous
	}
	return e.text(string(ev.user)).int(int64(back)).event(&ev.event)
}

func decodeEvent(stored key, value []byte) (ev storedEvent, err error) {
	k, v := keyDecoder(stored), decoder{data: value}
	ev.day, ev.user = k.keyDay(), userID(v.text())
	at := position(k.bigEndian(8))
	if back := position(v.int()); back > 0 {
		ev.previous = at - back
	}
	ev.id = eventID(at, ev.day, ev.user)
	v.event(&ev.event)
	return ev, firstError(k.err, v.err)
}

func decodeHold(value []byte) (*hold, error) {
	v := decoder{data: value}
	h := v.hold()
	return h, v.err
}

func decodeReceipt(key idempotencyKey, value []byte) (*receipt, error) {
	v := decoder{data: value}
	r := v.receipt(key)
	return r, v.err
}

func decodeMemberTotal(stored key, value []byte) (pool userID, added memberTotal, err error) {
	k, v := keyDecoder(stored), decoder{data: value}
	pool, added = k.keyUser(), memberTotal{k.keyDay(), k.keyUser(), v.tally()}
	return pool, added, firstError(k.err, v.err)
}
