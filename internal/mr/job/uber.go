package job

import (
	"fmt"

	"heddle/internal/resource"
)

const (
	defaultMasterMiB = 256
	// masterBytesPerItem is the ApplicationMaster's memory for each task, and each piece of input.
	masterBytesPerItem = 4 << 10
)

// largestTask returns a size that holds each of the job's tasks.
func (c *Config) largestTask(reduces int) Size {
	size := c.Map.Size
	if reduces > 0 {
		size = Size{max(size.MemoryMiB, c.Reduce.Size.MemoryMiB), max(size.Vcores, c.Reduce.Size.Vcores)}
	}
	return size
}

// UberObstacle says why a job cannot run inside its ApplicationMaster's container, or is empty if it can.
func (c *Config) UberObstacle(maps, reduces int, inputBytes int64) string {
	task := c.largestTask(reduces)
	switch {
	case !c.Uber:
		return KeyUber + " is off"
	case maps > c.UberMaxMaps:
		return fmt.Sprintf("it has %d maps, and mapreduce.job.ubertask.maxmaps is %d", maps, c.UberMaxMaps)
	case reduces > c.UberMaxReduces:
		return fmt.Sprintf("it has %d reduces, and mapreduce.job.ubertask.maxreduces is %d", reduces, c.UberMaxReduces)
	case inputBytes > c.UberMaxBytes:
		return fmt.Sprintf("it reads %s, and mapreduce.job.ubertask.maxbytes is %s", resource.Size(inputBytes), resource.Size(c.UberMaxBytes))
	case c.Master.MemoryMiB != Auto && task.MemoryMiB > c.Master.MemoryMiB, c.Master.Vcores != Auto && task.Vcores > c.Master.Vcores:
		return "its tasks are larger than the ApplicationMaster's container"
	}
	return ""
}

// MasterMemoryOption returns what goes before a size, on a command line, to give the ApplicationMaster that much memory.
func (c *Config) MasterMemoryOption(plan *Plan) string {
	if plan.Uber && c.Master.MemoryMiB == Auto {
		return "--memory "
	}
	return "-D " + KeyMasterMemory + "="
}

// MasterSize returns the size of the ApplicationMaster's container. Unless it is set, it is just enough for the plan.
func (c *Config) MasterSize(plan *Plan) Size {
	items := int64(plan.Maps + plan.Reduces)
	for _, split := range plan.Splits {
		items += int64(len(split.Pieces)) / 8
	}
	size := Size{MemoryMiB: max(defaultMasterMiB, defaultMasterMiB/2+items*masterBytesPerItem>>20)}
	if plan.Uber {
		size = c.largestTask(plan.Reduces)
	}
	if c.Master.MemoryMiB != Auto {
		size.MemoryMiB = c.Master.MemoryMiB
	}
	if c.Master.Vcores != Auto {
		size.Vcores = c.Master.Vcores
	}
	return size
}
