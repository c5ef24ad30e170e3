package rm

import (
	"errors"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
)

func TestALedgerProblemShowsUntilACleanRound(t *testing.T) {
	metrics := newMetrics(prometheus.NewRegistry())
	l := &ledgers{leadership: &leadership{log: zap.NewNop(), loop: &loop{metrics: metrics}}}
	l.note([]error{errors.New("n1 is off")}, false)
	for _, roundEnded := range []bool{true, false} {
		l.note(nil, roundEnded)
		require.ErrorContains(t, l.LedgerProblem(), "n1 is off")
		require.EqualValues(t, 1, testutil.ToFloat64(metrics.ledgerProblems))
	}
	l.note(nil, true)
	require.NoError(t, l.LedgerProblem())
	require.Zero(t, testutil.ToFloat64(metrics.ledgerProblems))
	require.EqualValues(t, 2, testutil.ToFloat64(metrics.audits))
}
