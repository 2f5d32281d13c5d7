package main

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
)

// An amount is so much of one meter.
type amount struct {
	meter    meterName
	quantity int64
}

// amounts are sorted by meter, and name each at most once.
type amounts []amount

func (a amounts) search(meter meterName) (index int, found bool) {
	return slices.BinarySearchFunc(a, meter, func(one amount, meter meterName) int { return cmp.Compare(one.meter, meter) })
}

func (a amounts) of(meter meterName) int64 {
	if i, found := a.search(meter); found {
		return a[i].quantity
	}
	return 0
}

// add changes the list in place. A sum holds no zeros, so a void leaves no trace in it.
func (a *amounts) add(meter meterName, quantity int64) {
	switch i, found := a.search(meter); {
	case found && (*a)[i].quantity == -quantity:
		*a = slices.Delete(*a, i, i+1)
	case found:
		(*a)[i].quantity += quantity
	case quantity != 0:
		*a = slices.Insert(*a, i, amount{meter, quantity})
	}
}

func (a amounts) MarshalJSON() ([]byte, error) {
	object := append(make([]byte, 0, 64), '{')
	for i, one := range a {
		if i > 0 {
			object = append(object, ',')
		}
		object = strconv.AppendInt(append(strconv.AppendQuote(object, string(one.meter)), ':'), one.quantity, 10)
	}
	return append(object, '}'), nil
}

func (a *amounts) UnmarshalJSON(data []byte) error {
	var quantities map[meterName]int64
	err := json.Unmarshal(data, &quantities)
	for meter, quantity := range quantities {
		i, _ := a.search(meter)
		*a = slices.Insert(*a, i, amount{meter, quantity})
	}
	return err
}

// A total counts events and sums their units.
type total struct {
	Count    int64 `json:"count"`
	Quantity int64 `json:"quantity"`
}

func (t *total) add(more total) {
	t.Count += more.Count
	t.Quantity += more.Quantity
}

// A tally is usage on every meter. Copies share their lists, so a sum starts from the zero value.
type tally struct {
	total
	Quantities amounts `json:"quantities"` // of the declared meters
	credited   amounts // the part that grants covered, of any meter
}

var noUsage = new(tally)

func (t *tally) of(meter meterName) int64 {
	switch meter {
	case units:
		return t.Quantity
	case calls:
		return t.Count
	}
	return t.Quantities.of(meter)
}

func (t *tally) add(more *tally) { t.addTimes(more, 1) }

func (t *tally) addTimes(more *tally, factor int64) {
	t.total.add(total{more.Count * factor, more.Quantity * factor})
	for _, one := range more.Quantities {
		t.Quantities.add(one.meter, one.quantity*factor)
	}
	for _, one := range more.credited {
		t.credited.add(one.meter, one.quantity*factor)
	}
}

// byMeter lists the built-in meters among the declared ones.
func (t *tally) byMeter() amounts {
	all := slices.Clone(t.Quantities)
	all.add(units, t.Quantity)
	all.add(calls, t.Count)
	return all
}

// A book says whose events a counter holds, and who pays for them. Its number is stored.
type book uint8

const (
	ownBook    book = iota // the user's events, which the user pays for
	memberBook             // the user's events, which a pool pays for
	poolBook               // members' events, which the user pays for
)

func (b book) isOwnUsage() bool { return b != poolBook }
func (b book) isBilled() bool   { return b != memberBook }

type counterName struct {
	day      day
	book     book
	endpoint endpoint
}

// A counter is the tally of one user, day, endpoint and book.
type counter struct {
	counterName
	tally
}

// A memberTotal is what one member added to a pool on one day: the counterOf the pool, summed over the member's events.
type memberTotal struct {
	day    day
	member userID
	tally
}

// A sumKey is some days and an endpoint, or every endpoint for "".
type sumKey struct {
	days     span
	endpoint endpoint
}

func (k sumKey) covers(d day, name endpoint) bool {
	return k.days.contains(d) && k.endpoint.includes(name)
}
