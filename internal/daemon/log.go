package daemon

import (
	"io"
	"strings"
	"time"

	"heddle/internal/rm"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// NewLogger returns a daemon's log. A message that repeats is thinned out, except in the audit trail.
func NewLogger(out io.Writer, level zapcore.Level) *zap.Logger {
	encoding := zap.NewProductionEncoderConfig()
	encoding.EncodeTime, encoding.EncodeDuration = zapcore.ISO8601TimeEncoder, zapcore.StringDurationEncoder
	core := zapcore.NewCore(zapcore.NewConsoleEncoder(encoding), zapcore.Lock(zapcore.AddSync(out)), level)
	return zap.New(thinned{zapcore.NewSamplerWithOptions(core, time.Second, 100, 100), core})
}

type thinned struct {
	zapcore.Core
	whole zapcore.Core
}

func (t thinned) With(fields []zapcore.Field) zapcore.Core {
	return thinned{t.Core.With(fields), t.whole.With(fields)}
}

func (t thinned) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if strings.HasSuffix(entry.LoggerName, rm.AuditLog) {
		return t.whole.Check(entry, checked)
	}
	return t.Core.Check(entry, checked)
}
