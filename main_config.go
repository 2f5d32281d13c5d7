package main

import (
	"cmp"
	"encoding/base64"
	"errors"
	"flag"
	"fmt"
	"math"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // a scratch image has no zone files
)

type config struct {
	listenAddr, internalAddr string
	tlsCert, tlsKey          string
	dataDir, databaseURL     string
	maxConnections           int
	memoryMB                 int64

	minFreeMB     int
	webhookURL    string
	webhookSecret []byte

	serverOptions
	meterOptions
}

// A setting is an environment variable and, unless it is a secret, a flag.
type setting struct {
	name, fallback, help string
	set                  func(text string) error
}

func (c *config) settings() []setting {
	return []setting{
		{"LISTEN_ADDR", "127.0.0.1:8080", "address of the API", into(&c.listenAddr, parseListenAddr)},
		{"TLS_CERT", "", "certificate file; with TLS_KEY it turns on TLS", into(&c.tlsCert, asGiven)},
		{"TLS_KEY", "", "private key file for TLS_CERT", into(&c.tlsKey, asGiven)},
		{"INTERNAL_ADDR", "127.0.0.1:9090", "address of /metrics, /healthz and /readyz, or off", into(&c.internalAddr, parseInternalAddr)},
		{"DATA_DIR", "./data", "directory of the store", into(&c.dataDir, asGiven)},
		{"DEFAULT_DAILY_LIMIT", "1000", "daily limit of a user with no quota, or unlimited", into(&c.defaultDaily, parseDefaultLimit)},
		{"TIMEZONE", "", "IANA zone in which days begin (default: the store's, at first UTC)", into(&c.calendar.zone, parseZone)},
		{"TRUSTED_CALLERS", "", "peers that may name a user without a key", into(&c.trustedCallers, parseAddressList)},
		{"TRUSTED_PROXIES", "", "peers whose X-Forwarded-For is believed", into(&c.trustedProxies, parseAddressList)},
		{"RATE_LIMIT", "0", "requests per client address per window; 0 is no limit", into(&c.addressRate.calls, between[int64](0, maxLimit))},
		{"RATE_WINDOW_SECONDS", "60", "length of that window", into(&c.addressRate.window, parseWindow)},
		{"RATE_MAX_CLIENTS", "100000", "most client addresses tracked", into(&c.maxClients, between(1, 100_000_000))},
		{"RATE_IPV6_PREFIX", "64", "prefix length that IPv6 clients are grouped by", into(&c.ipv6Bits, between(1, 128))},
		{"RATE_LIMIT_EXEMPT", "", "client addresses that are never limited", into(&c.exemptClients, parseAddressList)},
		{"MAX_CONNECTIONS", "10000", "most open API connections", into(&c.maxConnections, between(1, 10_000_000))},
		{"MEMORY_MB", "256", "memory that the process stays within; it sizes every cache", into(&c.memoryMB, between[int64](minMemoryMB, 1<<20))},
		{"ACCESS_LOG", "errors", "requests to log: all, errors or off", into(&c.logFromStatus, parseAccessLog)},
		{"GATE_USER_HEADER", "", "header in which the proxy names the user, in place of user keys", into(&c.gateUserHeader, parseHeaderName)},
		{"GATE_REQUEST_ID_HEADER", "", "header in which the proxy names the request, so that asking twice charges once", into(&c.gateRequestIDHeader, parseHeaderName)},
		{"EVENT_RETENTION_DAYS", "0", "days that events are kept; 0 is for good, else at least 35", into(&c.retentionDays, parseRetention)},
		{"MIN_FREE_MB", "512", "free disk space below which usage is refused", into(&c.minFreeMB, between(0, math.MaxInt32))},
		{"WEBHOOK_URL", "", "where alerts are sent", into(&c.webhookURL, parseWebhookURL)},
		{"ALERT_THRESHOLDS", "80,100", "percentages of a limit that raise an alert", into(&c.alertPercents, parsePercents)},
	}
}

// secrets have no flag, which other users could read in the process list. Each has a _FILE setting instead.
func (c *config) secrets() []setting {
	return []setting{
		{"ADMIN_KEY", "", "admin keys, comma-separated (default: generated in DATA_DIR/admin.key)", into(&c.adminSecrets, parseKeys)},
		{"MACHINE_KEY", "", "machine keys, comma-separated (default: generated in DATA_DIR/machine.key)", into(&c.machineSecrets, parseKeys)},
		{"DATABASE_URL", "", "PostgreSQL database that instances share, in place of DATA_DIR; needs a build with -tags postgres", into(&c.databaseURL, parseDatabaseSetting)},
		{"WEBHOOK_SECRET", "", "signing secret of alerts: whsec_ and base64", into(&c.webhookSecret, parseWebhookSecret)},
	}
}

func into[T any](target *T, parse func(string) (T, error)) func(string) error {
	return func(text string) (err error) {
		*target, err = parse(strings.TrimSpace(text))
		return err
	}
}

func flagName(setting string) string { return strings.ReplaceAll(strings.ToLower(setting), "_", "-") }

// An environment looks variables up as os.LookupEnv does.
type environment func(name string) (string, bool)

// loadConfig reads the settings from flags, else the environment, else their
// defaults. It returns the arguments that are not flags.
func loadConfig(flags *flag.FlagSet, args []string, env environment) (c *config, rest []string, err error) {
	c = new(config)
	given := map[string]*string{}
	for _, name := range c.flagSettings() {
		fromEnv, _ := env(name)
		given[name] = flags.String(flagName(name), fromEnv, "")
	}
	for len(args) > 0 {
		if err := flags.Parse(args); err != nil {
			return nil, nil, err
		}
		if args = flags.Args(); len(args) > 0 {
			rest, args = append(rest, args[0]), args[1:]
		}
	}
	for _, s := range c.settings() {
		if text := cmp.Or(strings.TrimSpace(*given[s.name]), s.fallback); text != "" {
			if err := s.set(text); err != nil {
				return nil, nil, fmt.Errorf("%s: %w", s.name, err)
			}
		}
	}
	for _, s := range c.secrets() {
		if err := s.loadSecret(env, *given[s.name+"_FILE"]); err != nil {
			return nil, nil, err
		}
	}
	return c, rest, c.checkPairs()
}

func (c *config) flagSettings() (names []string) {
	for _, s := range c.settings() {
		names = append(names, s.name)
	}
	for _, s := range c.secrets() {
		names = append(names, s.name+"_FILE")
	}
	return names
}

func (c *config) checkPairs() error {
	switch {
	case (c.tlsCert == "") != (c.tlsKey == ""):
		return errors.New("TLS_CERT and TLS_KEY: set both or neither")
	case (c.webhookURL == "") != (c.webhookSecret == nil):
		return errors.New("WEBHOOK_URL and WEBHOOK_SECRET: set both or neither")
	}
	return c.checkRoles()
}

func asGiven(text string) (string, error) { return text, nil }

func between[N int | int64](least, most N) func(string) (N, error) {
	return func(text string) (N, error) {
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil || n < int64(least) || n > int64(most) {
			return 0, fmt.Errorf("%q is not a whole number from %d to %d", text, least, most)
		}
		return N(n), nil
	}
}

func parseListenAddr(text string) (string, error) {
	_, port, err := net.SplitHostPort(text)
	if _, portErr := between(0, math.MaxUint16)(port); err != nil || portErr != nil {
		return "", fmt.Errorf("%q is not a host and port, such as 127.0.0.1:8080 or :8080", text)
	}
	return text, nil
}

func parseInternalAddr(text string) (string, error) {
	if strings.EqualFold(text, "off") {
		return "", nil
	}
	return parseListenAddr(text)
}

func parseDefaultLimit(text string) (limitSize, error) {
	if strings.EqualFold(text, "unlimited") {
		return unlimited, nil
	}
	n, err := between[int64](1, maxLimit)(text)
	return limitSize(n), err
}

func parseZone(text string) (*time.Location, error) {
	zone, err := time.LoadLocation(text)
	if err != nil || text == "Local" {
		return nil, fmt.Errorf("%q is not an IANA zone, such as UTC or Europe/Berlin", text)
	}
	return zone, nil
}

func parseWindow(text string) (time.Duration, error) {
	seconds, err := between(1, maxWindowSeconds)(text)
	return time.Duration(seconds) * time.Second, err
}

// parseAccessLog returns the lowest status that is logged.
func parseAccessLog(text string) (int, error) {
	from, known := map[string]int{"all": 0, "errors": http.StatusBadRequest, "off": math.MaxInt}[strings.ToLower(text)]
	if !known {
		return 0, fmt.Errorf("%q is not all, errors or off", text)
	}
	return from, nil
}

func parseHeaderName(text string) (string, error) {
	if !isName(text, 128, "-_") {
		return "", fmt.Errorf("%q is not a header name", text)
	}
	return http.CanonicalHeaderKey(text), nil
}

func parseRetention(text string) (int, error) {
	if text == "0" {
		return 0, nil
	}
	days, err := between(lateDays, 36_500)(text)
	if err != nil {
		return 0, fmt.Errorf("%w, or 0 to keep events for good", err)
	}
	return days, nil
}

func parseWebhookURL(text string) (string, error) {
	if u, err := url.Parse(text); err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		return "", errors.New("it is not an http:// or https:// URL")
	}
	return text, nil
}

func parseWebhookSecret(text string) ([]byte, error) {
	if text == "" {
		return nil, nil
	}
	secret, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(text, "whsec_"))
	if err != nil || len(secret) < 16 {
		return nil, errors.New(`it must be whsec_ and at least 16 bytes in base64; make one with echo "whsec_$(openssl rand -base64 32)"`)
	}
	return secret, nil
}

func parsePercents(text string) (percents []int64, err error) {
	for _, entry := range splitList(strings.ReplaceAll(text, "%", "")) {
		percent, err := between[int64](1, 1000)(entry)
		if err != nil {
			return nil, err
		}
		percents = append(percents, percent)
	}
	if len(percents) == 0 || len(percents) > 20 {
		return nil, errors.New("it must list 1 to 20 percentages")
	}
	slices.Sort(percents)
	return slices.Compact(percents), nil
}
