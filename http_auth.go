package main

import (
	"crypto/subtle"
	"encoding/hex"
	"errors"
	"strings"
)

// A role says which bounds on memory and time apply to a caller. Access rules say what it may do.
type role uint8

const (
	roleStranger role = iota
	roleKeyHolder
	roleOperator // the machine, a proxy, the admin or a trusted caller
)

// An accessRule returns nil if the caller may use a route, and sets the request's role.
type accessRule func(*server, *request) error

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

func anyone(*server, *request) error { return nil }

func adminOnly(s *server, r *request) error {
	hash, ok := s.adminKeys.match(r.Header["X-Admin-Key"])
	if !ok {
		return errBadAdminKey
	}
	r.role, r.actor = roleOperator, actor{RequestID: r.id, AdminKey: hash.fingerprint()}
	return nil
}

func machineOnly(s *server, r *request) error {
	if _, ok := s.machineKeys.match(r.Header["X-Machine-Key"]); !ok {
		return errBadMachineKey
	}
	r.role = roleOperator
	return nil
}

// keyHolder finds the user from an API key. X-API-Key is tried first, since
// Authorization may carry a token that is meant for the API behind the gate.
func keyHolder(s *server, r *request) error {
	owner, err := s.meter.liveKey(r.context(), r.Header.Get("X-Api-Key"), r.began)
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); err == nil && owner.user == "" && strings.EqualFold(scheme, "Bearer") {
		owner, err = s.meter.liveKey(r.context(), strings.TrimSpace(token), r.began)
	}
	if r.user, r.key = owner.user, owner.key; err == nil && r.user == "" {
		return errBadUserKey
	}
	return err
}

func keyHolderOnly(s *server, r *request) error {
	if err := keyHolder(s, r); err != nil {
		return err
	}
	r.role = roleKeyHolder
	return r.checkClaims(string(r.user))
}

// checkClaims refuses an X-User-Id that names anyone else.
func (r *request) checkClaims(user string) error {
	for _, claimed := range r.Header["X-User-Id"] {
		if claimed != user {
			return errOtherUser
		}
	}
	return nil
}

func readerOnly(s *server, r *request) error      { return s.admitReader(r, false) }
func readerOrTrusted(s *server, r *request) error { return s.admitReader(r, true) }

// admitReader lets in a reader of the user in the path, and sets r.user.
func (s *server) admitReader(r *request, trustedNeedsNoHeader bool) error {
	wanted := r.PathValue("id")
	if adminOnly(s, r) != nil {
		if err := r.checkClaims(wanted); err != nil {
			return err
		}
		named := trustedNeedsNoHeader || len(r.Header["X-User-Id"]) > 0
		if machineOnly(s, r) == nil || named && s.isTrustedCaller(r) {
			r.role = roleOperator
		} else if err := keyHolder(s, r); err != nil && !errors.Is(err, errBadUserKey) {
			return err
		} else if r.user == "" || string(r.user) != wanted {
			return errNotReader
		} else {
			r.role = roleKeyHolder
		}
	}
	_, err := r.userFromPath()
	return err
}

// isTrustedCaller is false for a forwarded request: its peer is only a proxy.
func (s *server) isTrustedCaller(r *request) bool {
	return len(r.Header["X-Forwarded-For"]) == 0 && s.trustedCallers.contains(r.peer())
}
