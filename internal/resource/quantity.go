package resource

import "fmt"

// Quantity writes an amount of one kind of resource.
func (c *Catalog) Quantity(kind int, amount int64) string {
	switch {
	case kind == Memory:
		return (Size(amount) * MiB).String()
	case kind == VCores && amount == 1:
		return "1 vcore"
	}
	return fmt.Sprintf("%d %s", amount, c.Names()[kind])
}
