package main

import (
	"bytes"
	"cmp"
	"compress/flate"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"io"
	"math/big"
	"net/http"
	"net/url"
	"path"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

func FuzzUserID(f *testing.F) {
	for _, seed := range []string{"7", "007", "0", "-1", "org_9f2", "a@b.c", "9007199254740992", "1e3", ""} {
		f.Add(seed)
	}
	shape, refused := regexp.MustCompile(`^[!-~]{1,255}$`), regexp.MustCompile(`^(0+|-[0-9]+|\.\.?)$`)
	f.Fuzz(func(t *testing.T, text string) {
		user, err := parseUserID(text)
		equal(t, "accepted", err == nil, shape.MatchString(text) && !refused.MatchString(text))
		if err != nil {
			return
		}
		back, err := field{"user_id", toJSON(shownUser(user))}.userID()
		must(t, err)
		equal(t, "the id read back from a reply", back, user)
		back, err = decodeUserCursor(encodeUserCursor(user))
		must(t, err)
		equal(t, "the id read back from a cursor", back, user)
	})
}

func FuzzDates(f *testing.F) {
	for _, seed := range []string{"2027-03-10", "2028-02-29", "0001-01-01", "9999-12-31", "2027-03", "2027-03-10t01:02:03.5+23:59", "9999-12-31T23:59:59-01:00"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if d, err := parseDay("date", text); err == nil {
			equal(t, "the day written back", toJSON(date(d)), `"`+text+`"`)
		}
		if month, err := parseMonth(text); err == nil {
			equal(t, "the month's cycle", billingSchedule(nil).cycle(month.from+15), month)
		}
		if instant, err := parseInstant("at", text); err == nil {
			var back time.Time
			must(t, json.Unmarshal([]byte(toJSON(instant)), &back))
			equal(t, "the instant written back", back.Equal(instant), true)
		}
	})
}

func FuzzKeysAndRecords(f *testing.F) {
	f.Add("1", "10", int32(0), int32(1), "a", []byte{2, 'x'})
	f.Add("a", "ad", int32(-1), int32(255), "\xff", []byte{0xff, 0xff})
	f.Fuzz(func(t *testing.T, textA, textB string, dayA, dayB int32, name string, junk []byte) {
		// Stored bytes that are damaged must give an error or a value, and never a panic.
		_, _ = decodeEvent(append(key{tableEvents}, junk...), junk)
		_, _ = decodeHold(junk)
		_, _ = decodeReceipt("", junk)
		_, _ = decodeCounter(junk, junk)

		a, errA := parseUserID(textA)
		b, errB := parseUserID(textB)
		if errA != nil || errB != nil {
			return
		}
		k, prefix := counterKey(a, counterName{day(dayA), ownBook, endpoint(name)}), counterPrefix(b, day(dayB))
		inRange := bytes.Compare(k, prefix) >= 0 && bytes.Compare(k, prefix.end()) < 0
		equal(t, "the key is in the other's range", inRange, a == b && dayA == dayB)
		equal(t, "order of days", bytes.Compare(counterPrefix(a, day(dayA)), counterPrefix(a, day(dayB))), cmp.Compare(dayA, dayB))
		equal(t, "compareFold is antisymmetric", compareFold(endpoint(name), endpoint(junk)), -compareFold(endpoint(junk), endpoint(name)))

		const at position = 1 << 56
		ev := storedEvent{event{day: day(dayA), user: a, endpoint: endpoint(name), countedAs: "c"}, at - 1 - position(uint32(dayB))}
		ev.id, ev.occurredAt = eventID(at, ev.day, a), at.time().Add(time.Duration(dayB))
		back, err := decodeEvent(eventKey(ev.day, at), ev.encode(nil))
		must(t, err)
		equal(t, "the event reads back", reflect.DeepEqual(back, ev), true)
	})
}

func FuzzClientAddress(f *testing.F) {
	for _, seed := range []string{"198.51.100.1", "[::1]:80, 10.0.0.2", "fe80::1%eth0,,", "::ffff:10.0.0.1", "[", "10.0.0.2:"} {
		f.Add(seed)
	}
	proxies, err := parseAddressList("private")
	must(f, err)
	proxy, client := parseAddress("10.0.0.1:1"), parseAddress(strangerAddr)
	f.Fuzz(func(t *testing.T, forged string) {
		found, certain := clientAddress(proxy, []string{forged}, proxies)
		equal(t, "the address is plain", found.IsValid() && found.Zone() == "" && !found.Is4In6(), true)
		equal(t, "certain", certain, !proxies.contains(found))
		for _, lines := range [][]string{{forged + ", " + client.String()}, {forged, client.String()}} {
			found, _ = clientAddress(proxy, lines, proxies)
			equal(t, "the client behind an honest proxy", found, client)
		}
		found, _ = clientAddress(client, []string{forged}, proxies)
		equal(t, "a direct client", found, client)
	})
}

func FuzzGateEndpoint(f *testing.F) {
	for _, seed := range []string{"/a/1?x", "/%2e%2e/;x", "/%c4%b0 ", "//", "/%zz", "/01ARZ3NDEKTSV4RRFFQ69G5FAV/", "/a/ /"} {
		f.Add("GET", seed)
	}
	f.Fuzz(func(t *testing.T, method, uri string) {
		name, err := gateEndpoint(method, uri)
		if err != nil {
			return
		}
		valid, err := parseEndpoint(string(name))
		must(t, err)
		equal(t, "the endpoint as the API would store it", valid, name)
		respelled, err := gateEndpoint(method, "/x/../"+uri+"?y=1")
		must(t, err)
		equal(t, "the endpoint of another spelling", respelled, name)
		if _, cleaned, _ := strings.Cut(string(name), "GET "); method == "GET" && len(name) < 200 && !strings.ContainsFunc(uri, func(r rune) bool { return r == '%' || r <= ' ' || r > '~' }) {
			equal(t, "the path cleaned again", path.Clean(cleaned), cleaned)
		}
	})
}

func FuzzCursors(f *testing.F) {
	r := newRig(f)
	r.record("8", "private").want(201)
	f.Add(r.record("8", "private").field("event_id"))
	f.Add(r.record("7", "mine").field("event_id"))
	r.setQuota("7", `"daily_limit":5`)
	r.newKey("7")
	for _, seed := range []string{"Nw", "7ZZZZZZZZZZZZZZZZZZZZZZZZZ", "3w5e11264sgsf", "%"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, cursor string) {
		for _, list := range []string{"/usage/7/events", "/quotas", "/keys", "/audit"} {
			answer := r.admin().get(list + "?cursor=" + url.QueryEscape(cursor))
			if answer.status != 200 && answer.status != 422 || !json.Valid([]byte(answer.text)) || strings.Contains(answer.text, "private") {
				t.Fatalf("%s: %d %s", list, answer.status, answer.text)
			}
		}
	})
}

// FuzzBody holds the field splitter to what encoding/json sees in the same body.
func FuzzBody(f *testing.F) {
	for _, seed := range []string{
		usageBody("7", `a"\`, quantity(5), keyed("k")), `{"a":{"b":[1,"]"]} , "c" : "\\"}`, `{ }`, `{"":2.50e1}`,
		`{"events":[ {"user_id":1} ,5,[]]}`, `{"user_id":7,"endpoint_limits":{"a":null},"enforce":false}`, `{"a":"\ud83d\ude00\ufffd"}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		body, err := parseJSON(data)
		if err != nil {
			return
		}
		parsed := &request{Request: new(http.Request), body: body}
		_, _ = recordForm.parseBatch(parsed)
		_, _ = parseQuota(parsed)
		_, _ = recordForm.parseWrite(parsed)
		var want map[string]json.RawMessage
		_ = json.Unmarshal([]byte(body.raw), &want)
		members := 0
		err = body.eachField(func(member field) error {
			members++
			if n, whole := wholeNumber(member.raw); whole {
				exact, _ := new(big.Rat).SetString(member.raw)
				equal(t, "the number", exact.Cmp(big.NewRat(n, 1)), 0)
			}
			if member.raw != string(want[member.name]) {
				return errEnough // fine only if the name comes again, which is an error of its own
			}
			return nil
		})
		if err == nil {
			equal(t, "members", members, len(want))
		} else if errors.Is(err, errEnough) {
			equal(t, "a repeated name is refused", body.eachField(func(field) error { return nil }) != nil, true)
		}
	})
}

// FuzzRestore seals arbitrary records with a right checksum, to get past it.
func FuzzRestore(f *testing.F) {
	r := newRig(f)
	r.void("7", r.record("7", "a", keyed("k")).field("event_id")).want(200)
	whole := r.backup()
	records, err := io.ReadAll(flate.NewReader(strings.NewReader(whole[len(backupMagic):])))
	must(f, err)
	for _, seed := range [][]byte{records, records[:len(records)-3], {0, 0}, {1, 'u', 0}, {0xff, 0xff, 0xff, 0x7f}} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, records []byte) {
		if _, err := checkBackup(bytes.NewReader(records), int64(len(records))); err == nil {
			t.Fatal("bytes with no checksum passed as a backup")
		}
		sealed := bytes.NewBufferString(backupMagic)
		compressor, _ := flate.NewWriter(sealed, flate.HuffmanOnly)
		_, err := compressor.Write(records)
		must(t, firstError(err, compressor.Close()))
		digest := sha256.Sum256(sealed.Bytes())
		sealed.Write(digest[:])
		backup, err := checkBackup(bytes.NewReader(sealed.Bytes()), int64(sealed.Len()))
		must(t, err)

		s, err := openStore(storeOptions{fs: vfs.NewMem(), dir: "store", log: r.log})
		must(t, err)
		defer func() { must(t, s.close()) }()
		l, err := newEmbeddedLedger(s, r.now)
		must(t, err)
		if l.load(t.Context(), recordList(backup.records).all) == nil {
			_, _ = s.verify(func() error { return nil })
		}
	})
}
