package main

import (
	"crypto/subtle"
	"encoding/hex"
	"errors"
	"strings"
)

// A role says how much of the server a caller may take.
type role uint8

const (
	roleStranger role = iota
	roleKeyHolder
	roleOperator // the machine, a proxy, the admin or a trusted caller
)

// An accessRule returns nil if the caller may use a route, and sets the call's role.
type accessRule func(*server, *call) error

var (
	errBadAdminKey   = &fault{code: codeBadAdminKey, detail: "send the admin key in X-Admin-Key"}
	errBadMachineKey = &fault{code: codeBadMachineKey, detail: "send the machine key in X-Machine-Key"}
	errBadUserKey    = &fault{code: codeBadUserKey, detail: "send a live API key as Authorization: Bearer or in X-API-Key"}
	errOtherUser     = &fault{code: codeForbidden, detail: "X-User-Id names another user; send the id of the user to be read, or leave the header out"}
	errNotReader     = &fault{
		code: codeForbidden,
		detail: "to read a user, send X-Admin-Key, X-Machine-Key or one of that user's API keys, " +
			"or send X-User-Id from an address in TRUSTED_CALLERS",
	}
)

// A keyring holds the hashes of one role's keys. There are several during a rotation.
type keyring []keyHash

func newKeyring(secrets []string) (ring keyring) {
	for _, secret := range secrets {
		ring = append(ring, hashKey(secret))
	}
	return ring
}

// match compares hashes, so its time depends on neither a key's text nor its length.
func (ring keyring) match(lines []string) (hash keyHash, ok bool) {
	if len(lines) != 1 {
		return hash, false
	}
	hash = hashKey(lines[0])
	matches := 0
	for _, known := range ring {
		matches |= subtle.ConstantTimeCompare(known[:], hash[:])
	}
	return hash, matches == 1
}

// fingerprint tells keys apart. It gives away 24 bits, which a generated key can spare.
func (h keyHash) fingerprint() string { return hex.EncodeToString(h[:3]) }

func anyone(*server, *call) error { return nil }

func adminOnly(s *server, c *call) error {
	hash, ok := s.adminKeys.match(c.r.Header["X-Admin-Key"])
	if !ok {
		return errBadAdminKey
	}
	c.role, c.actor = roleOperator, actor{RequestID: c.id, AdminKey: hash.fingerprint()}
	return nil
}

func machineOnly(s *server, c *call) error {
	if _, ok := s.machineKeys.match(c.r.Header["X-Machine-Key"]); !ok {
		return errBadMachineKey
	}
	c.role = roleOperator
	return nil
}

// keyHolder finds the user from an API key. X-API-Key is tried first, since
// Authorization may carry a token that is meant for the API behind the gate.
func keyHolder(s *server, c *call) (err error) {
	c.user, err = s.meter.keyUser(c.header("X-Api-Key"), c.began)
	if scheme, token, _ := strings.Cut(c.header("Authorization"), " "); err == nil && c.user == "" && strings.EqualFold(scheme, "Bearer") {
		c.user, err = s.meter.keyUser(strings.TrimSpace(token), c.began)
	}
	if err == nil && c.user == "" {
		return errBadUserKey
	}
	return err
}

func keyHolderOnly(s *server, c *call) error {
	if err := keyHolder(s, c); err != nil {
		return err
	}
	c.role = roleKeyHolder
	return c.checkClaims(string(c.user))
}

// checkClaims refuses an X-User-Id that names anyone else.
func (c *call) checkClaims(user string) error {
	for _, claimed := range c.r.Header["X-User-Id"] {
		if claimed != user {
			return errOtherUser
		}
	}
	return nil
}

func readerOnly(s *server, c *call) error      { return s.admitReader(c, false) }
func readerOrTrusted(s *server, c *call) error { return s.admitReader(c, true) }

// admitReader lets in a reader of the user in the path, and sets c.user.
func (s *server) admitReader(c *call, trustedNeedsNoHeader bool) error {
	wanted := c.r.PathValue("id")
	if adminOnly(s, c) != nil {
		if err := c.checkClaims(wanted); err != nil {
			return err
		}
		named := trustedNeedsNoHeader || len(c.r.Header["X-User-Id"]) > 0
		vouched := machineOnly(s, c) == nil || named && s.isTrustedCaller(c)
		if vouched {
			c.role = roleOperator
		} else {
			if err := keyHolder(s, c); err != nil && !errors.Is(err, errBadUserKey) {
				return err
			}
			if c.user == "" || string(c.user) != wanted {
				return errNotReader
			}
			c.role = roleKeyHolder
		}
	}
	return c.userFromPath()
}

// isTrustedCaller is false for a forwarded request: its peer is only a proxy.
func (s *server) isTrustedCaller(c *call) bool {
	return len(c.r.Header["X-Forwarded-For"]) == 0 && s.trustedCallers.contains(c.peer())
}
