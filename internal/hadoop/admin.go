package hadoop

import (
	"context"
	"net"
	"os"
	"os/user"
	"slices"
	"strconv"

	"github.com/prometheus/procfs"

	"heddle/internal/auth"
	pb "heddle/internal/hadoop/hadooppb"
	"heddle/internal/hadoop/ipc"
)

// admitOperator lets in `yarn rmadmin`, which cannot present a token. It takes the kernel's word for who
// is calling, and only the accounts that can read the admin's client file in the data directory anyway.
func admitOperator(ctx context.Context, conn net.Conn) (context.Context, error) {
	uid, known := localPeer(conn)
	if !known || uid != 0 && uid != os.Geteuid() {
		return nil, ipc.AccessDenied.Errorf("yarn rmadmin cannot present a token, so Heddle takes it only on the ResourceManager's host, from root or %s. "+
			"An admin can run this from anywhere: heddle queue apply FILE", accountName(os.Geteuid()))
	}
	return auth.WithIdentity(ctx, auth.Identity{User: accountName(uid), Admin: true, TokenID: "rmadmin"}), nil
}

func accountName(uid int) string {
	if account, err := user.LookupId(strconv.Itoa(uid)); err == nil {
		return account.Username
	}
	return strconv.Itoa(uid)
}

// localPeer returns the account that holds the other end of conn, if a process of this host does.
func localPeer(conn net.Conn) (uid int, known bool) {
	near, _ := conn.LocalAddr().(*net.TCPAddr)
	far, _ := conn.RemoteAddr().(*net.TCPAddr)
	proc, err := procfs.NewFS("/proc/self")
	if err != nil || near == nil || far == nil || !far.IP.IsLoopback() && !far.IP.Equal(near.IP) {
		return 0, false
	}
	// A host may lack either table.
	v4, _ := proc.NetTCP()  //nolint:staticcheck // Netlink is quicker, but this call is rare.
	v6, _ := proc.NetTCP6() //nolint:staticcheck // As above.
	for _, socket := range slices.Concat(v4, v6) {
		// One that its process has closed has no inode, and is shown as root's.
		if socket.Inode != 0 && socket.LocalAddr.Equal(far.IP) && int(socket.LocalPort) == far.Port &&
			socket.RemAddr.Equal(near.IP) && int(socket.RemPort) == near.Port {
			return int(socket.UID), true
		}
	}
	return 0, false
}

// refreshQueues applies the file that the ResourceManager was started with, as it is now.
func (g *Gateway) refreshQueues(ctx context.Context, _ *pb.Empty) (*pb.Empty, error) {
	file, err := g.config.QueueFile()
	if err != nil {
		return nil, err
	}
	if file == nil {
		return nil, yarnException.Errorf("The ResourceManager was started without --queues, so it has no file to read again. Run: heddle queue apply FILE")
	}
	_, err = g.manager.ApplyQueues(ctx, file)
	return &pb.Empty{}, err
}
