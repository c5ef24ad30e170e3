package rm

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
)

// The audit takes one short step in the loop at each interval.
const (
	auditInterval   = time.Second
	auditContainers = 2000
)

// ledgers audits the core's running totals against what they are totals of. A disagreement is a bug,
// which would otherwise show only as room that is lost or given twice. The server carries on meanwhile.
type ledgers struct {
	*leadership
	// found is what the round under way has found. Only the loop touches it.
	found   []error
	problem atomic.Pointer[error]
}

func (l *ledgers) auditLedgers() {
	l.loop.post(func() {
		l.loop.atRest = func() { l.note(l.loop.core.Audit(auditContainers)) }
	})
}

// note shows a problem at once, and until a whole round has passed without one.
func (l *ledgers) note(found []error, roundEnded bool) {
	l.found = append(l.found, found...)
	if len(found) > 0 {
		problem := fmt.Errorf("the ledgers disagree, which is a bug; a restart rebuilds them: %w", l.found[0])
		if l.problem.Swap(&problem) == nil {
			l.log.Error("the ledgers disagree, which is a bug; a restart rebuilds them", zap.Error(errors.Join(found...)))
		}
		l.loop.metrics.ledgerProblems.Set(float64(len(l.found)))
	}
	if !roundEnded {
		return
	}
	if len(l.found) == 0 {
		l.problem.Store(nil)
		l.loop.metrics.ledgerProblems.Set(0)
	}
	l.found = nil
	l.loop.metrics.audits.Inc()
}

// LedgerProblem returns what the audit has found wrong, or nil.
func (l *ledgers) LedgerProblem() error {
	if problem := l.problem.Load(); problem != nil {
		return *problem
	}
	return nil
}
