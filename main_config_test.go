package main

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func configFrom(args []string, settings ...string) (*config, error) {
	cfg, _, err := loadConfig(flag.NewFlagSet("", flag.ContinueOnError), args, lookupIn(parseSettings(settings)))
	return cfg, err
}

func TestBadSettingIsNamedInOneLine(t *testing.T) {
	for _, setting := range []string{
		"LISTEN_ADDR=8080", "INTERNAL_ADDR=no", "TLS_CERT=only.pem", "DEFAULT_DAILY_LIMIT=0", "DEFAULT_DAILY_LIMIT=1,000",
		"TIMEZONE=Mars/Olympus", "TIMEZONE=Local", "TRUSTED_CALLERS=localhost", "TRUSTED_PROXIES=10.0.0.0/33", "RATE_LIMIT=-1",
		"RATE_WINDOW_SECONDS=0", "RATE_WINDOW_SECONDS=1m", "RATE_MAX_CLIENTS=0", "RATE_IPV6_PREFIX=129", "RATE_LIMIT_EXEMPT=all", "ACCESS_LOG=yes",
		"GATE_USER_HEADER=X User", "EVENT_RETENTION_DAYS=34", "MIN_FREE_MB=1G", "WEBHOOK_URL=http://127.0.0.1/", "WEBHOOK_URL=127.0.0.1",
		"WEBHOOK_SECRET=whsec_!", "ALERT_THRESHOLDS=0.8", "ADMIN_KEY_FILE=/no/such/file", "MAX_CONNECTIONS=0",
	} {
		_, err := configFrom(nil, setting)
		if name, _, _ := strings.Cut(setting, "="); err == nil || !strings.Contains(err.Error(), name) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s: got %v", setting, err)
		}
	}
}

func TestSettingsAsPeopleWriteThem(t *testing.T) {
	keyFile := filepath.Join(t.TempDir(), "keys")
	must(t, os.WriteFile(keyFile, []byte("\uFEFFfirst-admin-key\r\nsecond-admin-key\r\n"), 0o600))
	cfg, err := configFrom([]string{"--rate-limit=7"}, "RATE_LIMIT=5", "RATE_WINDOW_SECONDS=", "ADMIN_KEY_FILE="+keyFile,
		"TRUSTED_PROXIES= 10.1.2.3/8 , ::1,\r", "ALERT_THRESHOLDS=100%, 50%", "INTERNAL_ADDR=OFF")
	must(t, err)
	equal(t, "settings", fmt.Sprint(cfg.addressRate.calls, cfg.addressRate.window, cfg.adminSecrets, cfg.alertPercents, cfg.internalAddr == ""),
		"7 1m0s [first-admin-key second-admin-key] [50 100] true")
	equal(t, "10.9.9.9 is a proxy", cfg.trustedProxies.contains(parseAddress("10.9.9.9")), true)
	_, err = configFrom(nil, "ADMIN_KEY_FILE="+keyFile, "ADMIN_KEY="+testAdminKey)
	contains(t, fmt.Sprint(err), "set only one")
}

func TestHelpAndDocsListEverySetting(t *testing.T) {
	help, err := runCommand("-h")
	must(t, err)
	docs, err := os.ReadFile("docs/configuration.md")
	must(t, err)
	for _, name := range new(config).flagSettings() {
		contains(t, help, name, "-"+flagName(name))
		contains(t, string(docs), "`"+name+"`")
	}
}

func TestDocsListEveryProblemCode(t *testing.T) {
	docs, err := os.ReadFile("docs/api.md")
	must(t, err)
	for code := range faultStatuses(t) {
		contains(t, string(docs), "`"+code+"`")
	}
}

// faultStatuses reads every code and its status from the source.
func faultStatuses(t *testing.T) map[string]string {
	t.Helper()
	source, err := os.ReadFile("value_fault.go")
	must(t, err)
	statuses := map[string]string{}
	for _, match := range regexp.MustCompile(`faultCode\{"(\w+)", (\d+)`).FindAllStringSubmatch(string(source), -1) {
		statuses[match[1]] = match[2]
	}
	equal(t, "the status of not_found", statuses["not_found"], "404")
	return statuses
}

func TestMisuseSuggestsTheFix(t *testing.T) {
	for args, want := range map[string]string{
		"restore": "usage: meterd restore FILE", "serv": "meterd -h lists them", "verify -period 2027-01": "usage: meterd verify",
		"-admin-key=never-in-the-process-list": "not defined", "verify -data-dir /no/such/dir": "holds no store",
	} {
		_, err := runCommand(strings.Fields(args)...)
		contains(t, fmt.Sprint(err), want)
	}
}
