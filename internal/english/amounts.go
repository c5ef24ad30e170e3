package english

import (
	"fmt"
	"math"
	"strconv"
)

// Hours writes seconds as a number of hours, with about three digits: "1234", "12.3", "0.0123".
func Hours(seconds int64) string { return fewDigits(float64(seconds) / 3600) }

// GiBHours writes MiB-seconds as a number of GiB-hours, as Hours does.
func GiBHours(mibSeconds int64) string { return fewDigits(float64(mibSeconds) / 1024 / 3600) }

func fewDigits(n float64) string {
	if n <= 0 {
		return "0"
	}
	return strconv.FormatFloat(n, 'f', min(5, max(0, 2-int(math.Floor(math.Log10(n))))), 64)
}

// Share writes part as a percentage of whole. It is empty if that is 0.
func Share(part, whole int64) string {
	if whole == 0 {
		return ""
	}
	return fmt.Sprintf("%.0f%%", 100*float64(part)/float64(whole))
}
