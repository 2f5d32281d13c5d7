package main

import "bytes"

// A recordKind is the first byte of a label in a backup. The rest of the label has what the value leaves out.
type recordKind = byte

const (
	kindAudit   recordKind = 'a'
	kindCounter recordKind = 'c'
	kindEvent   recordKind = 'e'
	kindGrant   recordKind = 'g'
	kindHold    recordKind = 'h'
	kindAPIKey  recordKind = 'k'
	kindMark    recordKind = 'l'
	kindHead    recordKind = 'm' // It follows its plans and meters, which together may be too large for one value.
	kindPlan    recordKind = 'p'
	kindQuota   recordKind = 'q'
	kindReceipt recordKind = 'r'
	kindMember  recordKind = 's'
	kindMeter   recordKind = 't'
	kindAlert   recordKind = 'w'
)

// An eventPlace is the day and the position of an event. A backup has each as a step from the one before, which is short.
type eventPlace struct {
	day day
	at  position
}

type recordEncoder struct {
	last         eventPlace
	label, value encoder
	pairs        []byte
}

// encode returns a record's labels and values, which last until the next call.
func (e *recordEncoder) encode(r *record) []byte {
	e.pairs = e.pairs[:0]
	kind := func(k recordKind) encoder { return append(e.label[:0], k) }
	switch value, user := e.value[:0], string(r.user); {
	case r.event != nil:
		ev := r.event
		_, at := locateEvent(ev.id)
		label := kind(kindEvent).int(int64(ev.day - e.last.day)).int(int64(at - e.last.at))
		if e.last = (eventPlace{ev.day, at}); ev.void != nil {
			label = append(label, encodeDocument(ev.void)...)
		}
		e.add(label, value.text(string(ev.user)).event(ev))
	case r.counter != nil:
		c := r.counter
		e.add(kind(kindCounter).text(user).int(int64(c.book)).text(string(c.endpoint)).int(int64(c.day)), value.tally(&c.tally))
	case r.member != nil:
		e.add(kind(kindMember).text(user).int(int64(r.member.day)).text(string(r.member.member)), value.tally(&r.member.tally))
	case r.receipt != nil && r.receipt.operation != opGate:
		e.add(kind(kindReceipt).text(user).text(string(r.receipt.key)), value.receipt(r.receipt))
	case r.mark != nil:
		m := r.mark
		e.add(kind(kindMark).text(user), value.int(int64(m.periodStart)).text(m.limit).text(string(m.endpoint)).int(m.percent).int(int64(m.size)))
	case r.hold != nil:
		e.add(kind(kindHold), value.hold(r.hold))
	case r.quota != nil:
		e.add(kind(kindQuota).text(user), encodeDocument(r.quota))
	case r.grant != nil:
		e.add(kind(kindGrant), encodeDocument(r.grant))
	case r.apiKey != nil:
		e.add(append(kind(kindAPIKey), r.apiKey.hash[:]...), encodeDocument(r.apiKey))
	case r.alert != nil:
		e.add(kind(kindAlert), encodeDocument(r.alert))
	case r.audit != nil:
		e.add(kind(kindAudit).int(int64(r.audit.at)), append(value, r.audit.entry...))
	case r.head != nil:
		for _, p := range r.head.plans {
			e.add(kind(kindPlan), encodeDocument(p))
		}
		for _, m := range r.head.meters {
			e.add(kind(kindMeter), encodeDocument(m))
		}
		e.add(kind(kindHead).int(int64(r.head.closedThrough)).int(int64(r.head.eventsKeptFrom)).text(r.head.timezone), encodeDocument(&r.head.clock))
	}
	return e.pairs
}

func (e *recordEncoder) add(label, value encoder) {
	e.label, e.value, e.pairs = label, value, appendCounted(appendCounted(e.pairs, label), value)
}

// A recordDecoder visits the records in a backup's labels and values. It refuses any that are out of order.
type recordDecoder struct {
	visit   func(*record) error
	head    ledgerHead
	hasHead bool
	last    eventPlace
	record  record
	event   event
}

func (d *recordDecoder) decode(label, value []byte) error {
	kind, l, v := label[0], decoder{data: label[1:]}, decoder{data: value}
	isOfHead := kind == kindPlan || kind == kindMeter || kind == kindHead
	if isOfHead == d.hasHead || kind != kindEvent && d.last != (eventPlace{}) {
		return unreadable(errDamagedRecord)
	}
	r := &d.record
	switch *r = (record{}); kind {
	case kindEvent:
		r.event = d.decodeEvent(&l, &v)
	case kindCounter:
		r.user, r.counter = l.user(), &counter{counterName{book: book(l.int()), endpoint: endpoint(l.text()), day: day(l.int())}, v.tally()}
	case kindMember:
		r.user, r.member = l.user(), &memberTotal{day(l.int()), l.user(), v.tally()}
	case kindReceipt:
		r.user, r.receipt = l.user(), v.receipt(idempotencyKey(l.text()))
	case kindMark:
		r.user, r.mark = l.user(), &alertMark{day(v.int()), v.text(), endpoint(v.text()), v.int(), limitSize(v.int())}
	case kindHold:
		r.hold = v.hold()
	case kindQuota:
		r.user, r.quota = l.user(), takeDocument[quota](&v)
	case kindGrant:
		r.grant = takeDocument[grant](&v)
	case kindAPIKey:
		r.apiKey = takeDocument[apiKey](&v)
		copy(r.apiKey.hash[:], l.take(int64(len(keyHash{}))))
	case kindAlert:
		r.alert = takeDocument[alert](&v)
	case kindAudit:
		r.audit = &storedAudit{position(l.int()), bytes.Clone(value)}
	case kindPlan:
		p := takeDocument[plan](&v)
		d.head.plans = with(d.head.plans, p.Name, p)
	case kindMeter:
		m := takeDocument[declaredMeter](&v)
		d.head.meters = with(d.head.meters, m.Name, m)
	case kindHead:
		r.head, d.hasHead = &d.head, true
		r.head.closedThrough, r.head.eventsKeptFrom, r.head.timezone, r.head.clock = day(l.int()), day(l.int()), l.text(), *takeDocument[steadyState](&v)
	default:
		l.err = errDamagedRecord
	}
	if err := firstError(l.err, v.err); err != nil {
		return unreadable(err)
	} else if !d.hasHead {
		return nil
	}
	return d.visit(r)
}

func (d *recordDecoder) decodeEvent(label, value *decoder) *event {
	place := eventPlace{d.last.day + day(label.int()), d.last.at + position(label.int())}
	if place.day < d.last.day || place.day == d.last.day && place.at < d.last.at {
		label.err = errDamagedRecord
	}
	user := value.user()
	d.last, d.event = place, event{id: eventID(place.at, place.day, user), user: user, day: place.day}
	if value.event(&d.event); label.hasMore() {
		d.event.void = takeDocument[voidNote](label)
	}
	return &d.event
}

func (d *decoder) user() userID {
	user := d.text()
	if user == "" || len(user) > maxUserIDBytes {
		d.err = errDamagedRecord
	}
	return userID(user)
}
