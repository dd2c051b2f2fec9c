! Most of the time goes to the formatted `write` on line 14.
program output
  real(8) :: field(100000)
  call random_number(field)
  call dump(field)
  call dump(field)
end program

subroutine dump(field)
  real(8) :: field(100000)
  integer :: i
  open(9, status='scratch')
  do i = 1, size(field)
    write(9, '(e12.4)') field(i)
  end do
  close(9)
end subroutine
