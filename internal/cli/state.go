package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"heddle/internal/console"
	"heddle/internal/daemon"
	"heddle/internal/english"
	"heddle/internal/history"
	"heddle/internal/rm"
	"heddle/internal/store"
)

const placesHelp = `A place is a ResourceManager's data directory, its configuration file (NAME.yaml,
which may point to etcd), or a file of its own (NAME.db). Name the configuration
file if it sets log_store, since the older history is there. Run this as the
ResourceManager's account. A state holds the cluster's secret keys: guard every copy.`

func newStateCommand() *cobra.Command {
	return group("state", "Back up, restore, move and check the cluster's stored state", newStateCopyCommand(), newStateCheckCommand())
}

func newStateCopyCommand() *cobra.Command {
	cmd := withJSON(&cobra.Command{
		Use: "copy FROM TO", Short: "Copy the state from one place to another", Args: takes("FROM", "TO"),
		Long: "Copy the state as it is at one moment, and the history. FROM may be in use; TO may not.\n\n" + placesHelp,
		Example: "  heddle state copy /var/lib/heddle/rm backup.db             # back up\n" +
			"  heddle state copy backup.db /var/lib/heddle/rm --replace   # restore\n" +
			"  heddle state copy /var/lib/heddle/rm rm-with-etcd.yaml     # move to etcd",
	})
	replace := cmd.Flags().Bool("replace", false, "discard the state that TO holds")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		to, err := daemon.StatePlace(args[1])
		if err != nil {
			return err
		}
		from, records, err := readState(cmd, args[0])
		if err != nil {
			return err
		}
		switch err := to.Write(cmd.Context(), records, *replace); {
		case errors.Is(err, store.ErrNotEmpty):
			return fmt.Errorf("%w; --replace discards that", err)
		case errors.Is(err, store.ErrInUse):
			return fmt.Errorf("%w; stop every ResourceManager first", err)
		case err != nil:
			return err
		}
		if err := from.copyHistory(cmd.Context(), &to); err != nil {
			return fmt.Errorf("the state is copied, but not all of its history: %w; copy again with --replace", err)
		}
		return report(cmd, from, func(w io.Writer) {
			from.write(w)
			console.Field(w, "Copied to", to.String())
		})
	}
	return cmd
}

func newStateCheckCommand() *cobra.Command {
	return withJSON(&cobra.Command{
		Use: "check PLACE", Short: "Describe a state, and fail if a record is damaged", Args: takes("PLACE"),
		Long: "Read every record of a state, which may be in use. Nothing is changed.\n\n" + placesHelp,
		RunE: func(cmd *cobra.Command, args []string) error {
			state, _, err := readState(cmd, args[0])
			if err == nil {
				err = state.copyHistory(cmd.Context(), nil)
			}
			if err == nil {
				err = report(cmd, state, state.write)
			}
			if err == nil && len(state.Damaged) > 0 {
				return fmt.Errorf("a ResourceManager would set %s aside", english.Count(len(state.Damaged), "damaged record"))
			}
			return err
		},
	})
}

type stateReport struct {
	Place string `json:"place"`
	InUse bool   `json:"in_use"`
	rm.Contents
	place daemon.Place
}

// copyHistory adds the segments to the report, and copies them unless to is nil. It comes after
// the state was read, so whatever has left the state's journal since is in a segment.
func (s *stateReport) copyHistory(ctx context.Context, to *daemon.Place) error {
	from, source, err := s.place.OpenHistory(s.ClusterID, true)
	if err != nil {
		return err
	}
	defer source.Close()
	var into history.Shelf
	if to != nil && (to.LogStore != "" || to.File != s.place.File) {
		var target io.Closer
		if into, target, err = to.OpenHistory(s.ClusterID, false); err != nil {
			return err
		}
		defer target.Close()
	}
	found, err := history.Copy(ctx, from, into)
	s.OlderApps, s.Damaged = s.OlderApps+found.Apps, append(s.Damaged, found.Damaged...)
	return err
}

func readState(cmd *cobra.Command, path string) (state stateReport, records []store.Record, err error) {
	place, err := daemon.StatePlace(path)
	if err != nil {
		return state, nil, err
	}
	snapshot, err := place.Read(cmd.Context())
	if err != nil {
		return state, nil, err
	}
	state = stateReport{Place: place.String(), InUse: snapshot.Live, place: place}
	if state.Contents, records, err = rm.Transplant(snapshot, time.Now()); err != nil {
		return state, nil, fmt.Errorf("%s: %w", place, err)
	}
	return state, records, nil
}

func (s stateReport) write(w io.Writer) {
	if s.InUse {
		s.Place += " (in use, so it goes on changing)"
	}
	console.Field(w, "State", s.Place)
	console.Field(w, "Cluster", fmt.Sprintf("%d, epoch %d", s.ClusterID, s.Epoch))
	console.Field(w, "Applications", fmt.Sprintf("%d, of which %d not ended", s.Apps, s.LiveApps))
	console.Field(w, "History", english.Count(s.OlderApps, "older application"))
	console.Field(w, "Tokens", s.Tokens)
	console.Field(w, "Damaged", strings.Join(s.Damaged, " "))
}
