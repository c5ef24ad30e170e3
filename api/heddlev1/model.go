// Package heddlev1 holds the messages of Heddle's API, generated from proto/heddle/v1.
package heddlev1

// Exit codes that Heddle gives a container. They are YARN's.
const (
	ExitAborted        = -100 // its node was lost, or its attempt ended
	ExitDisksFailed    = -101
	ExitPreempted      = -102
	ExitOverMemory     = -104
	ExitKilledByMaster = -105
	ExitKilledByRM     = -106
	ExitAppFinished    = -107
	ExitOverLogLimit   = -109
	ExitOverTimeLimit  = -110
	ExitInvalid        = -1000 // it never started
)

// Released is the diagnostics of a container that its ApplicationMaster gave back to the ResourceManager.
const Released = "Released by its ApplicationMaster"

// Variables in every container's environment.
const (
	EnvContainerID = "CONTAINER_ID"
	EnvNodeID      = "HEDDLE_NODE_ID"
	EnvNodeHost    = "NM_HOST"
	EnvAppID       = "HEDDLE_APP_ID"
	// EnvMemory, in MiB, and EnvVCores are the container's size.
	EnvMemory = "HEDDLE_MEMORY_MIB"
	EnvVCores = "HEDDLE_VCORES"
	// EnvLogDirs is where the container's log files go.
	EnvLogDirs = "LOG_DIRS"
	// EnvLocalDirs lists, with commas, scratch directories that last until the application ends.
	EnvLocalDirs = "LOCAL_DIRS"
	// EnvRM lists the ResourceManagers' addresses, with commas.
	EnvRM = "HEDDLE_RM"
	// EnvCA is the fingerprint of the cluster's certificate authority.
	EnvCA = "HEDDLE_CA"
	// EnvCgroups lists, with colons, the directories of the container's cgroups. It is empty where there are none.
	EnvCgroups = "HEDDLE_CGROUPS"
)

// StopNotice appears in a container's directory before its node signals any of its processes.
const StopNotice = ".heddle-stopping"

// MasterTokenFile is the private file, in an ApplicationMaster's directory, that holds its bearer token.
const MasterTokenFile = ".heddle-token"

// Blameless reports whether the container ended through no fault of its own,
// so that a retry should not count as a failure.
func (e *Exit) Blameless() bool {
	switch e.GetCode() {
	case ExitAborted, ExitDisksFailed, ExitPreempted, ExitKilledByRM:
		return true
	}
	return false
}

// Ended reports whether the application has reached a final state.
func (a *App) Ended() bool {
	return a.GetState() >= App_FINISHED
}

// Outcome is the one meaning of "succeeded", "failed" and "killed" outside YARN's own interfaces.
func (a *App) Outcome() App_Outcome { return OutcomeOf(a.GetState(), a.GetFinalStatus()) }

// OutcomeOf joins a state and a final status.
func OutcomeOf(state App_State, status FinalStatus) App_Outcome {
	switch {
	case state == App_RUNNING:
		return App_OUTCOME_RUNNING
	case state < App_FINISHED:
		return App_OUTCOME_PENDING
	case state == App_KILLED || status == FinalStatus_KILLED:
		return App_OUTCOME_KILLED
	case status == FinalStatus_SUCCEEDED:
		return App_OUTCOME_SUCCEEDED
	}
	return App_OUTCOME_FAILED
}

// Word returns the outcome as people read it, such as "failed".
func (o App_Outcome) Word() string {
	return [...]string{"pending", "running", "succeeded", "failed", "killed"}[o]
}

// IsFailure reports whether a container's exit code is one. It is not if the container was no longer wanted.
func IsFailure(code int32) bool {
	return code != 0 && code != ExitKilledByMaster && code != ExitAppFinished
}

// Final reports whether the node is done with the application's logs.
func (s LogStatus_State) Final() bool {
	return s >= LogStatus_SUCCEEDED
}
