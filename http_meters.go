package main

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
)

func (f field) meterName() (meterName, error) {
	return fromText(f, func(text string) (meterName, error) { return parseMeterName(f.name, text) })
}

func parseMeterPath(r *request) (meterName, error) {
	return parseMeterName("name", strings.Clone(r.PathValue("name")))
}

func parseMeter(r *request) (m declaredMeter, err error) {
	if m.Name, err = parseMeterPath(r); err != nil {
		return m, err
	}
	err = r.body.eachField(func(f field) (err error) {
		switch {
		case f.name == "built_in" && f.raw == "false" || f.name == "name" && f.raw == strconv.Quote(string(m.Name)):
			// A meter that was read can be edited and sent back as it is.
		case f.name != "unit":
			err = f.unknown("unit")
		case !f.isNull() && f.raw != `""`:
			m.Unit, err = fromText(f, func(text string) (string, error) { return parseText(f.name, strings.TrimSpace(text), maxUnitChars) })
		}
		return err
	})
	return m, err
}

type meterReply struct {
	Name    meterName `json:"name"`
	Unit    *string   `json:"unit"`
	BuiltIn bool      `json:"built_in"`
}

func (s *server) declareMeter(ctx context.Context, in adminRequest[declaredMeter]) (meterReply, error) {
	return meterReply{in.what.Name, nullIfZero(in.what.Unit), false}, s.meter.declareMeter(ctx, in.by, in.what)
}

type metersReply struct {
	Meters []meterReply `json:"meters"`
}

func (s *server) listMeters(ctx context.Context, _ nothing) (metersReply, error) {
	reply := metersReply{[]meterReply{{Name: units, BuiltIn: true}, {Name: calls, BuiltIn: true}}}
	current, err := s.meter.settings(ctx)
	if err != nil {
		return reply, err
	}
	for _, name := range slices.Sorted(maps.Keys(current.meters)) {
		reply.Meters = append(reply.Meters, meterReply{name, nullIfZero(current.meters[name].Unit), false})
	}
	return reply, nil
}

func (s *server) deleteMeter(ctx context.Context, in adminRequest[meterName]) (noContent, error) {
	return noContent{}, s.meter.deleteMeter(ctx, in.by, in.what)
}
