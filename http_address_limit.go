package main

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

type addressList []netip.Prefix

const privateRanges = "10.0.0.0/8,172.16.0.0/12,192.168.0.0/16,127.0.0.0/8,169.254.0.0/16,::1/128,fc00::/7,fe80::/10"

func parseAddressList(text string) (list addressList, err error) {
	for _, entry := range splitList(text) {
		if strings.EqualFold(entry, "private") {
			private, _ := parseAddressList(privateRanges) // The constant is well formed.
			list = append(list, private...)
			continue
		}
		prefix, err := netip.ParsePrefix(entry)
		if address, addressErr := netip.ParseAddr(entry); addressErr == nil {
			prefix, err = address.Prefix(address.BitLen())
		}
		if err != nil {
			return nil, fmt.Errorf("%q is not an IP address, a CIDR range or the word private", entry)
		}
		if prefix.Addr().Is4In6() && prefix.Bits() >= 96 {
			prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
		}
		list = append(list, prefix)
	}
	return list, nil
}

func (list addressList) contains(address netip.Addr) bool {
	return slices.ContainsFunc(list, func(prefix netip.Prefix) bool { return prefix.Contains(address) })
}

// parseAddress drops any port, brackets and zone, and unmaps IPv4. It returns
// the zero address for anything else.
func parseAddress(text string) netip.Addr {
	text = strings.TrimSpace(text)
	if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
		text = text[1 : len(text)-1]
	} else if strings.HasPrefix(text, "[") || strings.Count(text, ":") == 1 {
		withPort, _ := netip.ParseAddrPort(text)
		return withPort.Addr().WithZone("").Unmap()
	}
	address, _ := netip.ParseAddr(text)
	return address.WithZone("").Unmap()
}

// clientAddress walks X-Forwarded-For from the right for as long as the hop
// that wrote an entry is a trusted proxy. certain is false if the walk ended
// among the proxies, where the address may stand for any client behind them.
func clientAddress(peer netip.Addr, forwardedFor []string, proxies addressList) (client netip.Addr, certain bool) {
	client = peer
	if len(forwardedFor) == 0 || !proxies.contains(peer) {
		return client, true
	}
	for i := len(forwardedFor) - 1; i >= 0; i-- {
		for line, more := forwardedFor[i], true; more; {
			comma := strings.LastIndexByte(line, ',')
			entry := parseAddress(line[comma+1:])
			if !entry.IsValid() {
				return client, false
			}
			if client = entry; !proxies.contains(client) {
				return client, true
			}
			line, more = line[:max(comma, 0)], comma >= 0
		}
	}
	return client, false
}

// An addressKey is an IPv4 address, or the prefix of an IPv6 one.
type addressKey [16]byte

func newAddressKey(address netip.Addr, ipv6Bits int) addressKey {
	if address.Is6() {
		address = netip.PrefixFrom(address, ipv6Bits).Masked().Addr()
	}
	return address.As16()
}

func (r *request) peer() netip.Addr { return parseAddress(r.RemoteAddr) }

// A client is the address that a request came from. If it is not certain, it may stand for many.
type client struct {
	address netip.Addr
	certain bool
}

func (r *request) client(proxies addressList) client {
	forwardedFor := r.Header["X-Forwarded-For"]
	address, certain := clientAddress(r.peer(), forwardedFor, proxies)
	// A gate call with no X-Forwarded-For could be about any client of the proxy.
	return client{address, certain && (len(forwardedFor) > 0 || !r.isGate())}
}

var errAddressLimit = &fault{code: codeAddressLimit, detail: "429 Too Many Requests"}

// limitAddress refuses a client that is over RATE_LIMIT before anything else
// is done for it. A proxy's gate calls are counted by the gate instead.
func (s *server) limitAddress(x *exchange) error {
	isRead := x.Method == http.MethodGet || x.Method == http.MethodHead
	if s.addresses == nil || x.isGate() && isRead && machineOnly(s, &x.request) == nil {
		return nil
	}
	return s.passAddress(x.Header(), s.takeAddress(x.client(s.trustedProxies)))
}

// takeAddress counts a request against its client. It returns the zero allowance if no limit applies.
func (s *server) takeAddress(c client) allowance {
	if s.addresses == nil || c.certain && s.exemptClients.contains(c.address) {
		return allowance{}
	}
	return s.addresses.take(newAddressKey(c.address, s.ipv6Bits), s.addressRate, s.clock())
}

// passAddress sets the address limit's headers, and returns its refusal if there is one.
func (s *server) passAddress(h http.Header, window allowance) error {
	if window == (allowance{}) {
		return nil
	}
	h["X-RateLimit-Limit"] = []string{strconv.FormatInt(s.addressRate.calls, 10)}
	h["X-RateLimit-Remaining"] = []string{strconv.FormatInt(s.addressRate.calls-window.used, 10)}
	h["X-RateLimit-Reset"] = []string{strconv.FormatInt(secondsUntil(window.resetsIn), 10)}
	if window.allowed {
		return nil
	}
	s.metrics.rateLimited.Add(1)
	setRetryAfter(h, window.resetsIn)
	return errAddressLimit
}
