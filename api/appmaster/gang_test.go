package appmaster

import (
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
)

func TestAGangThatGrowsWhileItsGrantsAreUntakenStillComesWhole(t *testing.T) {
	l := newLedger()
	l.ask(&heddlev1.Ask{Size: small, Count: 2, Gang: true})
	l.request()
	l.receive(&heddlev1.AllocateResponse{Sequence: 2, Grants: []*heddlev1.Grant{grantOf("a"), grantOf("b")}})
	l.ask(&heddlev1.Ask{Size: small, Count: 3, Gang: true})
	require.Empty(t, l.take().Grants)
	request := l.request()
	require.Equal(t, []string{"a", "b"}, request.Releases)
	require.EqualValues(t, 3, request.Asks[0].Count)
}
