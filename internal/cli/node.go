package cli

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"heddle/api/client"
	"heddle/api/heddlev1"
	"heddle/internal/console"
	"heddle/internal/english"
	"heddle/internal/resource"
)

func newNodeCommand() *cobra.Command {
	cmd := group("node", "List, inspect, drain, resume and remove nodes",
		newNodeListCommand(), newNodeStatusCommand(), newNodeDrainCommand(), newNodeResumeCommand(), newNodeRemoveCommand())
	cmd.Aliases = []string{"nodes"}
	return cmd
}

func newNodeListCommand() *cobra.Command {
	return withJSON(&cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List nodes", Args: takes(), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: connected(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			list, err := c.ListNodes(cmd.Context(), &heddlev1.Empty{})
			if err != nil {
				return err
			}
			return report(cmd, list.Nodes, func(w io.Writer) { writeNodes(w, list.Nodes) })
		}),
	})
}

func writeNodes(w io.Writer, nodes []*heddlev1.Node) {
	table := console.NewTable(w, "ID", "STATE", "CONTAINERS", "USED-MEMORY", "MEMORY", "USED-VCORES", "VCORES", "RESERVED", "RACK", "LABEL", "HEALTH")
	for _, n := range nodes {
		capacity := n.Info.GetCapacity()
		table.Row(n.Info.GetId(), n.State, n.ContainersRunning, memory(n.Allocated), memory(capacity), n.Allocated.GetVcores(),
			capacity.GetVcores(), memory(n.Reservation.GetSize()), n.Info.GetRack(), n.Info.GetLabel(), firstLine(n.HealthReport))
	}
	table.Flush()
}

func newNodeStatusCommand() *cobra.Command {
	return withJSON(&cobra.Command{
		Use: "status NODE", Short: "Show a node and its containers", Args: takes("NODE"), ValidArgsFunction: complete(nodeIDs),
		RunE: connected(func(cmd *cobra.Command, c *client.Client, args []string) error {
			node, err := c.GetNode(cmd.Context(), &heddlev1.NodeRequest{NodeId: args[0]})
			if err != nil {
				return err
			}
			list, err := c.ListContainers(cmd.Context(), &heddlev1.ListContainersRequest{NodeId: node.Info.GetId()})
			if err != nil {
				return err
			}
			object := console.Object(node)
			object["containers"] = console.Plain(list.Containers)
			return report(cmd, object, func(w io.Writer) {
				writeNode(w, node)
				writeContainers(w, list.Containers)
			})
		}),
	})
}

func writeNode(w io.Writer, n *heddlev1.Node) {
	console.Field(w, "Node", n.Info.GetId())
	console.Field(w, "State", fmt.Sprintf("%s since %s", n.State, console.Time(n.ChangedAtMs)))
	console.Field(w, "Health", n.HealthReport)
	console.Field(w, "Deadline", console.Time(n.DrainDeadlineAtMs))
	console.Field(w, "Rack", n.Info.GetRack())
	console.Field(w, "Label", n.Info.GetLabel())
	console.Field(w, "HTTP", n.Info.GetHttpAddress())
	console.Field(w, "Version", n.Info.GetVersion())
	console.Field(w, "Enforcement", n.Info.GetEnforcement())
	console.Field(w, "Capacity", resource.Format(n.Info.GetCapacity()))
	console.Field(w, "Allocated", fmt.Sprintf("%s in %s", resource.Format(n.Allocated), english.Count(n.ContainersRunning, "container")))
	console.Field(w, "Used", fmt.Sprintf("%s, %s cores", resource.Size(n.Usage.GetMemoryBytes()), cores(n.Usage)))
	if n.Reservation != nil {
		console.Field(w, "Reserved", console.Reservation(n.Reservation))
	}
}

// changeNodes makes the RunE of a command that changes each named node, and shows them afterwards.
func changeNodes(change func(*cobra.Command, *client.Client, string) (*heddlev1.Node, error)) func(*cobra.Command, []string) error {
	return connected(func(cmd *cobra.Command, c *client.Client, args []string) error {
		nodes, err := forEach(args, func(id string) (*heddlev1.Node, error) { return change(cmd, c, id) })
		return errors.Join(err, report(cmd, nodes, func(w io.Writer) {
			for _, n := range nodes {
				fmt.Fprintf(w, "%s is %s, with %s\n", console.Safe(n.Info.GetId()), n.State, english.Count(n.ContainersRunning, "container"))
			}
		}))
	})
}

func newNodeDrainCommand() *cobra.Command {
	var deadline duration
	cmd := withJSON(&cobra.Command{
		Use: "drain NODE...", Short: "Give nodes no new containers, and retire them once they are empty",
		Args: takes("NODE..."), ValidArgsFunction: complete(nodeIDs),
		RunE: changeNodes(func(cmd *cobra.Command, c *client.Client, id string) (*heddlev1.Node, error) {
			request := &heddlev1.DrainRequest{NodeId: id}
			if cmd.Flags().Changed("deadline") {
				request.DeadlineMs = new(deadline.milliseconds())
			}
			return c.DrainNode(cmd.Context(), request)
		}),
	})
	cmd.Flags().Var(&deadline, "deadline", "stop what still runs after this long, such as 10m, or 0 for now (default: let it finish)")
	return cmd
}

func newNodeResumeCommand() *cobra.Command {
	return withJSON(&cobra.Command{
		Use: "resume NODE...", Short: "Undo a drain or a removal",
		Args: takes("NODE..."), ValidArgsFunction: complete(nodeIDs),
		RunE: changeNodes(func(cmd *cobra.Command, c *client.Client, id string) (*heddlev1.Node, error) {
			return c.ResumeNode(cmd.Context(), &heddlev1.NodeRequest{NodeId: id})
		}),
	})
}

func newNodeRemoveCommand() *cobra.Command {
	return withJSON(&cobra.Command{
		Use: "remove NODE...", Short: "Shut nodes out of the cluster",
		Long: "Shut nodes out at once, and replace the join token that they know. Their containers are lost,\n" +
			"so drain them first. `heddle node resume` lets a node join again.",
		Args: takes("NODE..."), ValidArgsFunction: complete(nodeIDs),
		RunE: confirmEach("Removed", func(cmd *cobra.Command, c *client.Client, id string) (*heddlev1.Empty, error) {
			return c.RemoveNode(cmd.Context(), &heddlev1.NodeRequest{NodeId: id})
		}),
	})
}
