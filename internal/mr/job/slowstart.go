package job

import (
	"fmt"
	"strings"
)

func (c *Config) parseSlowstart(value string) error {
	if c.AutoSlowstart = strings.EqualFold(strings.TrimSpace(value), "auto"); c.AutoSlowstart {
		return nil
	}
	if err := exactFraction(c.Slowstart)(value); err != nil {
		return fmt.Errorf("%w, or auto", err)
	}
	return nil
}
