package rm

import (
	"fmt"
	"time"

	"heddle/internal/auth"
	"heddle/internal/cluster"
	"heddle/internal/config"
	"heddle/internal/resource"
)

// Settings are the operator's choices.
type Settings struct {
	cluster.Settings `yaml:",inline"`
	// LogStore is where logs, uploaded files and job reports go. Empty means the data directory.
	LogStore string `yaml:"log_store"`
	// LogStoreSize is the most that the log store holds. With 0, that is half of the disk if the state is on it too.
	LogStoreSize resource.Size `yaml:"log_store_size"`
	LogRetention time.Duration `yaml:"log_retention"`
	// HistoryRetention is how long ended applications, their containers and their reports are kept.
	HistoryRetention config.Span `yaml:"history_retention"`
	// RequestRate is how many calls one user may make in a second.
	RequestRate         int           `yaml:"request_rate"`
	MaxUpload           resource.Size `yaml:"max_upload"`
	CertificateLifetime time.Duration `yaml:"certificate_lifetime"`
}

// DefaultSettings returns the settings as installed.
func DefaultSettings() Settings {
	return Settings{
		Settings:            cluster.DefaultSettings(),
		LogRetention:        7 * 24 * time.Hour,
		HistoryRetention:    config.Span(365 * 24 * time.Hour),
		RequestRate:         10_000,
		MaxUpload:           4 * resource.GiB,
		CertificateLifetime: auth.DefaultLifetime,
	}
}

// Validate refuses settings with which a cluster cannot work.
func (c Settings) Validate() error {
	for _, setting := range []struct {
		key          string
		value, least time.Duration
	}{
		{"node_expiry", c.NodeExpiry, 100 * time.Millisecond},
		{"master_expiry", c.MasterExpiry, time.Second},
		{"grant_expiry", c.GrantExpiry, 100 * time.Millisecond},
		{"finish_grace", c.FinishGrace, 100 * time.Millisecond},
		{"log_retention", c.LogRetention, time.Second},
		{"history_retention", time.Duration(c.HistoryRetention), time.Second},
		{"certificate_lifetime", c.CertificateLifetime, 2 * time.Second},
	} {
		if setting.value < setting.least {
			return fmt.Errorf("%s is %s, but must be at least %s", setting.key, setting.value, setting.least)
		}
	}
	for _, setting := range []struct {
		key   string
		value int
	}{
		{"max_attempts", int(c.MaxAttempts)}, {"max_attempts_limit", int(c.AttemptsLimit)}, {"history", c.History},
		{"max_apps_per_user", c.MaxAppsPerUser}, {"request_rate", c.RequestRate}, {"max_upload", int(c.MaxUpload)},
	} {
		if setting.value < 1 {
			return fmt.Errorf("%s is %d, but must be at least 1", setting.key, setting.value)
		}
	}
	return nil
}
